#include "engine/routing/outbound_lane.h"
#include "tests/support/bare_runtime.h"

namespace railio::detail {
namespace {

using namespace test;

using namespace std::chrono_literals;

/// Cut into chunks of 1,000 bytes. It logs what becomes of each.
struct LoggedWork final : LaneWork {
  explicit LoggedWork(std::uint64_t size, Priority given = Priority::normal)
      : bytes(size), rank(given) {}

  Priority priority() const override { return rank; }
  std::uint64_t bytes_left() const override { return bytes - taken; }
  bool may_be_pulled() const override { return taken < bytes; }
  bool is_final() const override { return false; }
  Chunk take_chunk(std::uint64_t /*most_load*/) override { return {&job, {taken, taken += 1000}}; }
  void chunk_ended(const Chunk& /*chunk*/, const std::optional<ChunkError>& error,
                   PathStats* /*stats*/) override {
    log += !error ? "ended " : error->must_claim ? "claim " : "refused ";
  }
  void chunk_cut_off() override { log += "cut "; }
  void chunk_lost(const Chunk& /*chunk*/, const Error& /*cause*/, bool blamed) override {
    log += blamed ? "blamed " : "lost ";
  }
  void chunk_abandoned(const Error& /*loss*/) override { log += "abandoned "; }

  Job job;
  std::uint64_t bytes;
  Priority rank;
  std::uint64_t taken = 0;
  std::string log;
};

RateEstimator fixed_window(std::uint64_t bytes) {
  return RateEstimator(RateEstimator::Limits{{bytes, bytes, bytes}});
}

TEST_CASE("each chunk of a lane is ended once, in order, and a failure blames one", "[unit]") {
  BareRuntime bare;
  Rail rail({"rail"});
  LaneQueue queue(rail, "lane", {});
  const auto work = std::make_shared<LoggedWork>(4000);
  std::vector<Chunk> chunks;
  bare([&] {
    queue.push_large(work, work->bytes, 1);
    queue.pull(fixed_window(1 << 20), 0, 100, chunks);
    REQUIRE(chunks.size() == 4);
    queue.settle(std::nullopt);
    queue.settle(ChunkError({}, true));
    queue.failed({.chunk = 1});
    queue.cut_off_chunks();
    queue.give_back_chunks({});
  });
  CHECK(work->log == "ended claim cut cut lost blamed ");
  CHECK(rail.counters.bytes == 1000);
  CHECK(!queue.carries(*work));
}

TEST_CASE("a small transfer passes a large one on its lane", "[unit]") {
  BareRuntime bare;
  Rail rail({"rail"});
  LaneQueue queue(rail, "lane", {});
  const auto large = std::make_shared<LoggedWork>(1'000'000);
  const auto small = std::make_shared<LoggedWork>(1000);
  queue.push_large(large, large->bytes, 1);
  queue.push_small(small);
  std::vector<Chunk> chunks;
  bare([&] { queue.pull(fixed_window(1 << 20), 0, 2, chunks); });
  CHECK(std::pair(large->taken, small->taken) == std::pair(1000UL, 1000UL));
}

TEST_CASE("lower priorities get a small share of a rail, and all that is left of it", "[unit]") {
  BareRuntime bare;
  Rail rail({"rail"});
  std::array queues = {LaneQueue(rail, "one", {}), LaneQueue(rail, "other", {})};
  const auto [above, below] = GENERATE(std::pair(Priority::high, Priority::normal),
                                       std::pair(Priority::normal, Priority::low));
  const auto first = std::make_shared<LoggedWork>(5'000'000, above);
  const auto second = std::make_shared<LoggedWork>(50'000'000, below);
  queues.at(GENERATE(0, 1)).push_large(second, second->bytes, 1);
  queues[0].push_large(first, first->bytes, 1);
  // With room for 20 chunks, the lane is full before its window is.
  const std::size_t room = GENERATE(20, 1000);
  const auto round = [&] {
    const std::uint64_t before = second->taken;
    bare([&] {
      for (LaneQueue& queue : queues) {
        std::vector<Chunk> chunks;
        queue.pull(fixed_window(100'000), 0, room, chunks);
        while (queue.chunks_in_flight() > 0) queue.settle(std::nullopt);
      }
    });
    return second->taken - before;
  };
  while (first->taken < 1'000'000) {
    const std::uint64_t share = round();
    REQUIRE((share > 0 && share <= 7000));
  }
  while (first->may_be_pulled()) round();
  CHECK(round() == std::min<std::uint64_t>(room * 1000, 100'000));
}

TEST_CASE("a backlog that does not move stops holding back the rail's other lanes", "[unit]") {
  BareRuntime bare;
  Rail rail({"rail"});
  LaneQueue stuck(rail, "stuck", {});
  LaneQueue sound(rail, "sound", {});
  const auto urgent = std::make_shared<LoggedWork>(5'000'000, Priority::high);
  const auto usual = std::make_shared<LoggedWork>(50'000'000);
  stuck.push_large(urgent, urgent->bytes, 1);
  sound.push_large(usual, usual->bytes, 1);
  std::vector<Chunk> chunks;
  bare([&] {
    stuck.pull(fixed_window(100'000), 0, 1000, chunks);
    while (usual->taken < 10'000'000) {
      chunks.clear();
      sound.pull(fixed_window(100'000), 0, 1000, chunks);
      while (sound.chunks_in_flight() > 0) sound.settle(std::nullopt);
    }
  });
  CHECK(chunks.size() == 100);
}

TEST_CASE("a slow lane that leaves a transfer to the others goes on with the next", "[unit]") {
  BareRuntime bare;
  Rail rail({"rail"});
  LaneQueue queue(rail, "lane", {});
  const auto left = std::make_shared<LoggedWork>(4000);
  const auto next = std::make_shared<LoggedWork>(4000);
  queue.push_large(left, left->bytes, 2, 1e12);
  queue.push_large(next, next->bytes, 1);
  std::vector<Chunk> chunks;
  bare([&] { queue.pull(fixed_window(1 << 20), 0, 100, chunks); });
  CHECK(std::pair(left->taken, next->taken) == std::pair(0UL, 4000UL));
}

TEST_CASE("a window holds a few milliseconds, or else the gaps between answers", "[unit]") {
  LaneWindow window({1 << 20, 32 << 10, 64 << 20});
  constexpr double bytes_per_second = 100e6;
  const auto stream = [&] {
    for (int i = 0; i < 200; ++i) {
      const std::uint64_t chunk = window.bytes() / 4;
      const Seconds took(static_cast<double>(chunk) / bytes_per_second);
      window.observe(window.bytes(), chunk, std::chrono::ceil<Duration>(took), 100us);
    }
    return static_cast<double>(window.bytes()) / bytes_per_second;
  };
  CHECK(stream() == Approx(0.004).epsilon(0.01));
  CHECK(window.largest_chunk() == window.bytes() / 4);
  const std::uint64_t before = window.bytes();
  for (int i = 0; i < 10'000; ++i) window.observe(1000, 1000, 1ms, 100us);
  CHECK(window.bytes() == before);
  for (int i = 0; i < 20; ++i) window.observe(window.bytes(), window.bytes(), 20ms, 100us);
  CHECK(window.bytes() == 64 << 20);
  CHECK(stream() == Approx(0.004).epsilon(0.01));
}

TEST_CASE("a lane's backoff doubles to a limit, and starts anew after steady work", "[unit]") {
  LaneBackoff backoff;
  const TimePoint now{1h};
  const auto fail_to_open = [&] {
    backoff.opening();
    backoff.failed(now, 0);
    return backoff.next_attempt() - now;
  };
  CHECK(fail_to_open() == 50ms);
  CHECK(fail_to_open() == 100ms);
  for (int i = 0; i < 20; ++i) fail_to_open();
  CHECK(fail_to_open() == 5s);
  backoff.became_ready(now - 1ms);
  backoff.failed(now, 0);
  CHECK(backoff.next_attempt() == now + 1s);
  backoff.became_ready(now - 3s);
  backoff.failed(now, 0);
  CHECK(backoff.next_attempt() == now);
}

TEST_CASE("a lane that works right after a stall gets a longer stall timeout", "[unit]") {
  LaneBackoff backoff;
  backoff.stalled();
  backoff.became_ready({});
  CHECK(backoff.stall_factor() == 4);
  backoff.failed(TimePoint(2min), 0);
  CHECK(backoff.stall_factor() == 2);
}

TEST_CASE("a lane that is ready cannot go down without closing or a fence", "[unit]") {
  CHECK(!can_enter(LaneState::down, LaneState::ready));
  CHECK(!can_enter(LaneState::opening, LaneState::fencing));
}

}  // namespace
}  // namespace railio::detail
