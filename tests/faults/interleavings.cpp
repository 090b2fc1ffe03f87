// Orders of events that real time seldom gives, arranged in a simulated world.
#include "tests/support/simulation.h"

namespace railio::test {
namespace {

TEST_CASE("a region is not let go while a closing peer still has writes out", "[interleavings]") {
  Simulation s("minimal", 1 << 20, {.log_level = LogLevel::off, .stall_timeout = Seconds(0)});
  s.world.fabric().hold(true);
  const Transfer transfer = must(s.p.session.write(0, 0, 1 << 20));
  s.world.run_for(Seconds(0.01));
  const Completion peer_closed = s.p.peer.close_async();
  const Completion region_closed = s.p.target_regions[0].close_async();
  s.world.run_for(Seconds(0.1));
  REQUIRE((!transfer.done() && !region_closed.done()));
  s.world.fabric().hold(false);
  CHECK_OK(region_closed.wait(patience));
  CHECK(transfer.done());
  CHECK_OK(peer_closed.wait(patience));
}

TEST_CASE("a backlog of small transfers does not starve a large one", "[interleavings]") {
  constexpr std::uint64_t small = 4096;
  Simulation s("mlx5", 16 * small,
               {.backends = {GENERATE("rdma", "tcp")},
                .chunk_bytes = small,
                .window_bytes = 64 * small,
                .post_batch = 2,
                .qps_per_nic = 1,
                .tcp_connections = 1,
                .frame_bytes = small});
  std::vector<Transfer> backlog;
  backlog.reserve(2000);
  for (int i = 0; i < 2000; ++i) backlog.push_back(must(s.p.session.write(0, 0, small)));
  REQUIRE_OK(backlog[100].wait(patience));
  REQUIRE_OK(finish(s.p.session.write(small, small, 8 * small)));
  CHECK(!backlog[1000].done());
}

TEST_CASE("closing a peer delivers the failures of all that it stops", "[interleavings]") {
  Simulation s("mlx5", 64);
  const Bytes payload(10'000);
  for (int i = 0; i < 100; ++i) must(s.p.session.write(0, 0, 64, {.notify = payload}));
  s.p.peer.close();
  s.world.run_for(Seconds(0.1));
  const std::vector<Event> events = s.p.target.poll();
  REQUIRE(events.size() == 100);
  CHECK_ERROR(closed, "", std::get<Notification>(events.back()).error);
}

TEST_CASE("notifications for a slow peer are refused at the call, past a bound",
          "[interleavings]") {
  Simulation s("mlx5", 64);
  s.world.freeze(s.p.target, true);
  const Bytes payload(limits::notification_bytes);
  std::vector<Transfer> accepted;
  Result<Transfer> next = s.p.peer.notify(payload);
  for (; next && accepted.size() < 1100; next = s.p.peer.notify(payload)) accepted.push_back(*next);
  CHECK_ERROR(exhausted, "notifications", next);
  s.world.freeze(s.p.target, false);
  CHECK_OK(wait_all(accepted, patience));
  CHECK_OK(finish(s.p.peer.notify(payload)));
}

TEST_CASE("an engine that was paused reads its answers before its timers", "[interleavings]") {
  Simulation s("mlx5", 64);
  const auto regions = s.p.peer.regions_async();
  s.world.freeze(s.p.initiator, true);
  s.world.run_for(Seconds(6));
  s.world.freeze(s.p.initiator, false);
  CHECK_OK(regions.wait(patience));
}

TEST_CASE("a broken stream that the peer has fenced is no lost peer", "[interleavings]") {
  Simulation s("mlx5", 1 << 20,
               {.backends = {"tcp"}, .log_level = LogLevel::off, .tcp_connections = 1});
  sim::Pipes& pipes = s.world.pipes();
  pipes.damage(pipes.connections() - 1, sim::Pipes::Fault::reset);
  REQUIRE_OK(finish(s.p.session.write(0, 0, 1 << 20)));
  CHECK_SAME(s.p.remote[0].read(), s.p.local_model[0]);
  CHECK((s.p.peer.alive() && s.rail().errors == 1));
}

}  // namespace
}  // namespace railio::test
