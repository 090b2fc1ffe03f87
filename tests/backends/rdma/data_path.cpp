// Posting, completions and errors of the RDMA backend. Most run in a simulated world, on one
// thread.
#include <atomic>
#include <cerrno>
#include <thread>

#include "tests/support/layouts.h"
#include "tests/support/simulation.h"

namespace railio::test {
namespace {

using Values = std::vector<std::uint64_t>;

const Options quiet{.log_level = LogLevel::off};

/// No two of them touch.
Values scattered(std::uint64_t count) {
  Values pages(count);
  for (std::uint64_t i = 0; i < count; ++i) pages[i] = count - 1 - i;
  return pages;
}

TEST_CASE("a large batch takes one doorbell for 16 requests, and a completion for those or 256 KiB",
          "[rdma]") {
  const std::uint64_t size = GENERATE(256, 4096, 72 << 10, 128 << 10);
  const bool read = GENERATE(false, true);
  CAPTURE(size, read);
  const std::uint64_t count = std::min<std::uint64_t>(8192, (32 << 20) / size);
  Simulation s("mlx5", size * count);
  const Values pages = scattered(count);
  const auto call = read ? &Session::read_pages : &Session::write_pages;
  // A new lane's window starts small.
  REQUIRE_OK(finish(s.p.session.write(0, 0, size * count)));
  s.p.remote[0].write(s.p.remote_model[0]);
  const std::uint64_t warm_up = s.rail().work_requests;
  s.world.fabric().reset_traffic();
  REQUIRE_OK(finish((s.p.session.*call)({pages, size}, {pages, size}, size, 1, {}, {})));
  CHECK_SAME(s.p.remote[0].read(), s.p.local[0].read());
  // Both ends count, markers and their answers included.
  const auto counts = s.world.fabric().counts();
  CHECK(counts.requests >= count);
  CHECK(counts.doorbells * 16 <= count);
  CHECK(counts.completions <= count / 16 + (size > 4096 ? size * count >> 18U : 0));
  CHECK(s.rail().work_requests - warm_up == counts.requests - counts.messages / 2);
}

TEST_CASE("markers go inline where they fit, and only payload is relaxed", "[rdma]") {
  const auto [nic, fits] =
      GENERATE(std::pair("mlx5", true), std::pair("irdma", true), std::pair("minimal", false));
  Simulation s(nic, 4096);
  REQUIRE_OK(finish(s.p.session.write(0, 0, 64)));
  const auto counts = s.world.fabric().counts();
  CHECK((counts.messages == 2 && counts.inline_messages == (fits ? 2 : 0)));
  CHECK((counts.relaxed_mrs == 2 && counts.mrs > 2));
  // The write and its marker, and then the answer.
  CHECK(counts.doorbells == 2);
}

TEST_CASE("scattered local pages are gathered into few requests", "[rdma]") {
  const auto [nic, read, requests] =
      GENERATE(std::tuple("mlx5", false, 3U), std::tuple("irdma", false, 4U),
               std::tuple("irdma", true, 12U));
  Simulation s(nic, 12 * 256UL);
  Values in_order = scattered(12);
  std::ranges::reverse(in_order);
  const auto call = read ? &Session::read_pages : &Session::write_pages;
  REQUIRE_OK(finish((s.p.session.*call)({scattered(12), 256}, {in_order, 256}, 256, 1, {}, {})));
  const auto counts = s.world.fabric().counts();
  CHECK(counts.requests - counts.messages == requests);
}

TEST_CASE("chunk size and count are as the options say", "[rdma]") {
  const auto [most, chunks] = GENERATE(std::pair(0U, 16U), std::pair(64U, 16U), std::pair(3U, 3U));
  Simulation s("mlx5", 1 << 20, {.chunk_bytes = 64 << 10, .max_chunks = most});
  REQUIRE_OK(finish(s.p.session.write(0, 0, 1 << 20)));
  CHECK(s.rail().chunks == chunks);
}

TEST_CASE("a failure is reported once, by its root cause, and its chunks are sent again",
          "[rdma]") {
  CapturedLog log;
  Simulation s(GENERATE("mlx5", "bnxt_re"), 200 * 256UL, {.qps_per_nic = 1});
  const Values pages = scattered(200);
  std::string cause;
  std::uint64_t flushed = 0;
  SECTION("a request fails") {
    s.world.fabric().fail("deliver", IBV_WC_REM_ACCESS_ERR, 10);
    cause = "remote access error) [status 10, vendor code 0x8a]; check that";
    flushed = 200;
  }
  SECTION("a chain is taken in part") {
    s.world.fabric().fail("send_request", ENOMEM, 70);
    cause = "ibv_post_send failed: Cannot allocate memory, after 6 of 64 requests";
    flushed = 70;
  }
  SECTION("a completion names nothing that was posted") {
    s.world.fabric().corrupt_next_completion();
    cause = "not awaiting";
  }
  REQUIRE_OK(finish(
      s.p.session.write_pages({pages, 256}, {pages, 256}, 256, 1, {}, {.notify = as_bytes("n")})));
  CHECK_SAME(s.p.remote[0].read(), s.p.local_model[0]);
  CHECK(log.lines_with("peer 'target' at 127.0.0.1:" + std::to_string(s.p.target.port()) +
                       ", rail sim0") == 1);
  CHECK((log.lines_with("") == 1 && log.lines_with(cause) == 1 && s.rail().errors == 1));
  if (flushed > 0) CHECK(s.rail().flushed == flushed);
  CHECK(s.p.target.poll().size() == 1);
}

TEST_CASE("a transfer stuck in the fabric is fenced by its deadline", "[rdma]") {
  Simulation s("mlx5", 1 << 20, {.backends = {"rdma"}, .log_level = LogLevel::off});
  s.world.fabric().hold(true);
  const detail::TimePoint start = s.world.now();
  CHECK_ERROR(deadline, "past its deadline",
              finish(s.p.session.write(0, 0, 1 << 20, {.deadline = Seconds(2)})));
  CHECK(s.world.now() - start <= Seconds(3));
  s.world.fabric().hold(false);
  s.world.run_for(Seconds(0.1));
  CHECK(s.p.difference() == "same");
  CHECK_OK(finish(s.p.session.write(0, 0, 1 << 20)));
}

TEST_CASE("writes held in the fabric do not land after the owner's close", "[rdma]") {
  Simulation s("mlx5", 1 << 20, quiet);
  s.world.fabric().hold(true);
  const Transfer transfer = must(s.p.session.write(0, 0, 1 << 20));
  s.world.run_for(Seconds(0.01));
  REQUIRE(s.world.fabric().counts().requests > 0);
  s.world.freeze(s.p.initiator, true);
  s.p.target_regions[0].close();
  s.world.fabric().hold(false);
  s.world.freeze(s.p.initiator, false);
  CHECK(!transfer.wait(patience));
  CHECK(s.p.difference() == "same");
}

TEST_CASE("the core needs no thread, and one seed gives one run", "[rdma]") {
  const auto trace = [](std::uint64_t seed, const Options& options) {
    Simulation s("irdma", 200'000, options, seed, 2);
    std::mt19937_64 random(seed);
    for (int round = 0; round < 6; ++round) {
      const RandomCall call(random, 1, 200'000);
      REQUIRE_OK(finish(call.submit(s.p.session, round % 2 == 0, {.notify = as_bytes("n")})));
      for (const Piece& piece : call.pieces())
        s.p.model(round % 2 == 0, 0, piece.local, piece.remote, piece.size);
      REQUIRE(s.p.difference() == "same");
    }
    REQUIRE(s.p.target.poll().size() == 6);
    return std::pair(s.world.fabric().counts().trace, s.world.now().time_since_epoch().count());
  };
  const std::size_t threads = running_threads();
  // Simulated streams move bytes in pieces of any size, which sockets seldom do.
  const Options options{.backends = {GENERATE("rdma", "tcp")}, .frame_bytes = 30'000};
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    CAPTURE(seed);
    const auto first = trace(seed, options);
    CHECK((first == trace(seed, options)));
    if (seed == 0) CHECK((first != trace(99, options)));
  }
  CHECK(running_threads() <= threads);
}

/// Counts the times that an engine looks at the clock, which it does in each round of work.
class CountingClock final : public detail::Clock {
 public:
  explicit CountingClock(std::shared_ptr<Clock> real) : real_(std::move(real)) {}
  detail::TimePoint now() override {
    ++readings;
    return real_->now();
  }
  void sleep(int fd, detail::TimePoint until) override { real_->sleep(fd, until); }
  void pause() override { real_->pause(); }

  std::atomic<std::uint64_t> readings = 0;

 private:
  std::shared_ptr<Clock> real_;
};

TEST_CASE("workers sleep when idle and in a long wait, in both modes", "[rdma]") {
  Bed bed(GENERATE("sim:mlx5", "tcp"));
  const auto clock = std::make_shared<CountingClock>(must(detail::system_platform()).clock);
  bed.use_clock(clock);
  const Options options{.workers = 2,
                        .poll_mode = GENERATE(PollMode::polling, PollMode::event),
                        .stall_timeout = patience};
  const Pairing p(bed, {.initiator = options, .target = options});
  const auto falls_still = [&] {
    return eventually([&] {
      const std::uint64_t before = clock->readings;
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      return clock->readings == before;
    });
  };
  REQUIRE_OK(finish(p.session.write(0, 0, 1 << 20)));
  CHECK(falls_still());
  if (bed.backend() != "rdma") return;
  bed.fabric().hold(true);
  const auto transfer = p.session.write(0, 0, 1 << 20);
  CHECK(falls_still());
  bed.fabric().hold(false);
  CHECK_OK(finish(transfer));
  CHECK(bed.fabric().counts().sleeps_ended > 0);
}

}  // namespace
}  // namespace railio::test
