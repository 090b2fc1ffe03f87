// How many workers an engine has, and how callers in a tight loop borrow one.
#include <poll.h>

#include <thread>

#include "engine/api/handles.h"
#include "engine/paths/direct/direct_path.h"
#include "tests/support/bed.h"

namespace railio::test {
namespace {

using detail::TimePoint;
using detail::WorkerLoan;
using namespace std::chrono_literals;

/// A thousand times slow, so that a loop is tight even under a sanitizer.
class SlowClock final : public detail::Clock {
 public:
  TimePoint now() override { return start_ + (std::chrono::steady_clock::now() - start_) / 1000; }
  void sleep(int fd, TimePoint /*until*/) override {
    pollfd watched{fd, POLLIN, 0};
    poll(&watched, 1, 1);
  }
  void pause() override { std::this_thread::yield(); }

 private:
  const TimePoint start_ = std::chrono::steady_clock::now();
};

/// Reads until this thread is the one that ends a read, which it can only as the worker.
bool borrows_worker(const Session& session) {
  const auto end = std::chrono::steady_clock::now() + patience;
  while (std::chrono::steady_clock::now() < end) {
    const auto ender = std::make_shared<std::atomic<std::thread::id>>();
    const Transfer read = must(session.read(0, 0, 64));
    read.on_done([ender] { *ender = std::this_thread::get_id(); });
    const bool was_pending = !read.done();
    must(read.wait());
    if (was_pending && *ender == std::this_thread::get_id()) return true;
  }
  return false;
}

TEST_CASE("a worker is wanted only by a loop that has been tight for long enough", "[unit]") {
  WorkerLoan loan;
  TimePoint now{1h};
  const auto loop = [&](detail::Duration time, detail::Duration gap) {
    int requests = 0;
    for (const TimePoint end = now + time; now < end; now += gap) requests += loan.note_wait(now);
    return requests;
  };
  CHECK(loop(10ms, WorkerLoan::longest_gap + 1us) == 0);
  for (int burst = 0; burst < 10; ++burst, now += 1ms)
    CHECK(loop(WorkerLoan::shortest_loop, 1us) == 0);
  CHECK(loop(10ms, WorkerLoan::longest_gap) == 1);
  CHECK_FALSE(loan.try_round(now, [] { FAIL("the worker's thread has not let go"); }));
}

TEST_CASE("a caller in a tight loop runs the worker, which goes on when it stops", "[lending]") {
  Bed bed("tcp");
  bed.use_clock(std::make_shared<SlowClock>());
  Pairing p(bed, {.bytes = 4096, .initiator = {.workers = GENERATE(1U, 2U)}});
  const Pairing back(bed, {.bytes = 4096}, p.target, p.initiator);
  REQUIRE(borrows_worker(p.session));
  p.model(true, 0, 0, 0, 64);
  CHECK(p.difference() == "same");

  // Nobody waits for either on this engine.
  const Transfer last = must(p.session.write(64, 64, 64));
  CHECK(eventually([&] { return last.done(); }));
  REQUIRE(borrows_worker(p.session));
  REQUIRE_OK(finish(back.session.write(0, 0, 4096)));
  CHECK_SAME(back.remote[0].read(), back.local_model[0]);
}

TEST_CASE("an engine closes while several callers share its worker", "[lending]") {
  Bed bed("tcp");
  bed.use_clock(std::make_shared<SlowClock>());
  const Pairing p(bed, {.bytes = 4096});
  std::array<Status, 2> ends;
  {
    std::vector<std::jthread> callers;
    for (std::size_t i = 0; i < ends.size(); ++i) {
      callers.emplace_back([&, i] {
        while ((ends[i] = finish(p.session.read(64 * (i + 1), 0, 64)))) p.initiator.poll();
      });
    }
    CHECK(borrows_worker(p.session));
    p.initiator.close();
  }
  for (const Status& end : ends) CHECK_ERROR(closed, "", end);
}

TEST_CASE("by default there is a worker for each fast port, as far as the CPUs go", "[rdma]") {
  Bed bed("sim:mlx5");
  std::vector nics(4, sim::profile("mlx5"));
  nics.back().gigabits = 25;
  const IOEngine engine = must(bed.try_engine(Bed::Role::target, {}, nics));
  const detail::Transports& transports = detail::Handles::core(engine)->lanes.transports;
  CHECK(detail::WorkerPool::default_size(transports, 8) == 3);
  CHECK(detail::WorkerPool::default_size(transports, 2) == 2);
  CHECK(*engine.options().workers ==
        std::clamp<std::size_t>(topology::allowed_cpus().size() / 4, 1, 3));
  CHECK(*must(bed.try_engine(Bed::Role::target, {.workers = 5}, nics)).options().workers == 5);
}

TEST_CASE("chunks grow with the transfer, unless their size is given", "[unit]") {
  const auto chunk_for = [](const Options& options, std::uint64_t bytes) {
    detail::Job job;
    job.plan.bytes = bytes;
    return detail::DirectBinding(options).rule_for(job, {}).value().max_bytes;
  };
  CHECK(chunk_for({}, 1 << 20) == 128 << 10);
  CHECK(chunk_for({}, 100 << 20) == 256 << 10);
  CHECK(chunk_for({}, 1 << 30) == 1 << 20);
  CHECK(chunk_for({.chunk_bytes = 128 << 10}, 1 << 30) == 128 << 10);
}

}  // namespace
}  // namespace railio::test
