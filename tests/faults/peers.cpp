// Faults of peers and of their connections, in a simulated world. Times are the world's.
#include "tests/support/simulation.h"

namespace railio::test {
namespace {

using PipeFault = sim::Pipes::Fault;

Options on_backend(const char* backend) {
  return {.backends = {backend}, .log_level = LogLevel::off};
}

bool hears_of_loss(const IOEngine& engine) {
  return std::ranges::any_of(engine.poll(),
                             [](const Event& e) { return std::holds_alternative<PeerLost>(e); });
}

TEST_CASE("a broken connection is made anew, and loses and repeats nothing", "[faults]") {
  Simulation s("mlx5", 1 << 20, on_backend(GENERATE("rdma", "tcp")));
  const PipeFault fault = GENERATE(PipeFault::reset, PipeFault::silence);
  const Lease lease = must(s.p.target.lease());
  std::vector<Transfer> transfers{
      must(s.p.session.write(0, 0, 1 << 20, {.notify = ByteView(), .lease = lease.token()}))};
  for (int round = 0; round < 3; ++round) {
    for (int i = 0; i < 50; ++i)
      transfers.push_back(must(s.p.peer.notify(as_bytes(std::to_string(round * 50 + i)))));
    s.world.turn(s.world.now());
    for (std::size_t i = s.world.pipes().connections(); i-- > 0;) s.world.pipes().damage(i, fault);
    REQUIRE_OK(wait_all(transfers, patience));
  }
  CHECK_OK(lease.wait(patience));
  CHECK_SAME(s.p.remote[0].read(), s.p.local_model[0]);
  const std::vector<Event> events = s.p.target.poll();
  REQUIRE(events.size() == 150);
  for (std::size_t i = 0; i < events.size(); ++i)
    CHECK(as_text(std::get<Notification>(events[i]).payload) == std::to_string(i));
  CHECK((s.p.initiator.stats().reconnections == 3 && !hears_of_loss(s.p.initiator)));
}

TEST_CASE("many lanes that break at once cost a transfer one attempt", "[faults]") {
  Simulation s("mlx5", 4 << 20,
               {.backends = {"tcp"},
                .log_level = LogLevel::off,
                .tcp_connections = 8,
                .frame_bytes = 1 << 18});
  const Transfer transfer = must(s.p.session.write(0, 0, 4 << 20));
  for (std::size_t i = s.world.pipes().connections(); i-- > 1;)
    s.world.pipes().damage(i, PipeFault::reset);
  CHECK_OK(transfer.wait(patience));
}

TEST_CASE("heartbeats tell either side of a silent peer, idle or busy, and of no other",
          "[faults]") {
  Simulation s("mlx5", 1 << 20, on_backend(GENERATE("rdma", "tcp")));
  const bool target_freezes = GENERATE(true, false);
  const IOEngine& frozen = target_freezes ? s.p.target : s.p.initiator;
  const IOEngine& watcher = target_freezes ? s.p.initiator : s.p.target;
  s.world.run_for(Seconds(100));
  s.world.freeze(frozen, true);
  s.world.run_for(Seconds(7));
  s.world.freeze(frozen, false);
  s.world.run_for(Seconds(20));
  REQUIRE((!hears_of_loss(watcher) && !hears_of_loss(frozen)));

  std::optional<Transfer> transfer;
  if (GENERATE(false, true))
    transfer = must(s.p.session.write(0, 0, 1 << 20, {.deadline = forever}));
  s.world.freeze(frozen, true);
  s.world.run_for(Seconds(10.1));
  CHECK((hears_of_loss(watcher) && watcher.stats().lanes == 0 && watcher.stats().peers == 0));
  s.world.freeze(frozen, false);
  s.world.run_for(Seconds(2));
  // The initiator always learns that its conversation has ended, and it begins another.
  CHECK((hears_of_loss(s.p.initiator) == !target_freezes && s.p.session.alive()));
  if (transfer) CHECK_ERROR(peer_lost, "", transfer->error());
}

TEST_CASE("revoke takes a round trip, or fence_timeout if the holder is frozen", "[faults]") {
  Simulation s("mlx5", 1 << 20, on_backend("rdma"));
  const Lease lease = must(s.p.target.lease());
  REQUIRE_OK(finish(s.p.session.write(0, 0, 8, {.lease = lease.token()})));
  const bool frozen = GENERATE(false, true);
  s.world.freeze(s.p.initiator, frozen);
  const Completion revoked = lease.revoke_async();
  s.world.run_for(Seconds(frozen ? 1.001 : 0.0001));
  CHECK((revoked.done() && s.p.target.stats().lanes == (frozen ? 1 : 3)));
}

TEST_CASE("a holder that wakes after an hour changes nothing", "[faults]") {
  Options options = on_backend(GENERATE("rdma", "tcp"));
  options.peer_timeout = Seconds(GENERATE(10, 86400));
  Simulation s("mlx5", 4 << 20, options);
  const Lease lease = must(s.p.target.lease());
  REQUIRE_OK(finish(s.p.session.write(0, 0, 8, {.lease = lease.token()})));
  const Transfer late =
      must(s.p.session.write(0, 0, 4 << 20, {.lease = lease.token(), .deadline = forever}));
  s.world.turn(s.world.now());
  s.world.freeze(s.p.initiator, true);
  lease.revoke();
  s.p.remote[0].write(s.p.remote_model[0]);
  s.world.run_for(Seconds(3600));
  s.world.freeze(s.p.initiator, false);
  CHECK(!late.wait(patience));
  s.world.run_for(Seconds(10));
  CHECK(s.p.difference() == "same");
}

TEST_CASE("a stopped transfer to a frozen peer ends in time, as peer_lost", "[faults]") {
  Simulation s("mlx5", 1 << 20, on_backend(GENERATE("rdma", "tcp")));
  s.world.freeze(s.p.target, true);
  const Transfer transfer = must(s.p.session.write(0, 0, 1 << 20, {.deadline = Seconds(0.5)}));
  s.world.run_for(Seconds(1.501));
  CHECK_ERROR(peer_lost, "no fence", transfer.error());
}

TEST_CASE("a lease does not look complete over a new connection, after a failure on the old",
          "[faults]") {
  Simulation s("mlx5", 1 << 20, on_backend(GENERATE("rdma", "tcp")));
  const Lease lease = must(s.p.target.lease());
  s.p.peer.close();
  CHECK(!s.p.session.write(0, 0, 64, {.lease = lease.token()}));
  const Peer again = must(s.p.initiator.connect(s.p.target.endpoint()));
  CHECK_ERROR(revoked, "", finish(again.notify({}, lease.token())));
  CHECK_ERROR(revoked, "", lease.wait(patience));
}

TEST_CASE("a lease whose last notification cuts another holder short ends badly", "[faults]") {
  const Options options = on_backend(GENERATE("rdma", "tcp"));
  Simulation s("mlx5", 8 << 20, options);
  const Peer other = must(
      s.world.add_engine("other", {sim::profile("mlx5")}, options).connect(s.p.target.endpoint()));
  const Lease lease = must(s.p.target.lease());
  REQUIRE_OK(finish(s.p.session.write(0, 0, 8, {.lease = lease.token()})));
  const bool under_way = GENERATE(false, true);
  if (under_way) must(s.p.session.write(0, 0, 8 << 20, {.lease = lease.token()}));
  s.world.freeze(s.p.initiator, true);
  REQUIRE_OK(finish(other.notify({}, lease.token())));
  s.world.freeze(s.p.initiator, false);
  CHECK(lease.wait(patience).has_value() == !under_way);
}

TEST_CASE("a session whose peer has come back rides out lanes that fail to open", "[faults]") {
  Simulation s("mlx5", 64, on_backend("rdma"));
  s.world.freeze(s.p.target, true);
  s.world.run_for(Seconds(11));
  s.world.fabric().fail("create_qp", EIO, 0, 1'000'000);
  s.world.freeze(s.p.target, false);
  s.world.run_for(Seconds(2));
  const Transfer transfer = must(s.p.session.write(0, 0, 64));
  s.world.run_for(Seconds(1));
  s.world.fabric().clear_failures();
  CHECK_OK(transfer.wait(patience));
}

TEST_CASE("a connect waits for a close that lingers, and names it if time runs out", "[faults]") {
  Simulation s("mlx5", 64,
               {.backends = {"rdma"}, .log_level = LogLevel::off, .linger = Seconds(20)});
  const Listener listener = must(s.p.target.listen("tokens"));
  const Channel channel = must(s.p.peer.channel("tokens"));
  s.world.fabric().set_link({0, 0}, sim::Fabric::Link::black_hole);
  REQUIRE_OK(channel.send(as_bytes("stuck")));
  const Completion closed = s.p.peer.close_async();
  CHECK_ERROR(deadline, "still closing", s.p.initiator.connect(s.p.target.endpoint(), Seconds(7)));
  CHECK_OK(s.p.initiator.connect(s.p.target.endpoint(), patience));
  CHECK((closed.done() && s.p.initiator.stats().channels_cut_short == 1));
}

TEST_CASE("a renewal that is cancelled does not cost the peer", "[faults]") {
  Simulation s("mlx5", 64, on_backend("tcp"));
  s.world.freeze(s.p.target, true);
  const Transfer renewal = must(s.p.peer.renew({"a"}, Seconds(1)));
  renewal.cancel();
  s.world.run_for(Seconds(2));
  CHECK_ERROR(cancelled, "", renewal.error());
  CHECK(s.p.peer.alive());
}

TEST_CASE("leases leave nothing behind, however they end", "[faults]") {
  Simulation s("mlx5", 64, on_backend(GENERATE("rdma", "tcp")));
  for (int i = 0; i < 300; ++i) {
    const Lease lease = must(s.p.target.lease({.ttl = Seconds(i % 3 == 0 ? 0.01 : 60)}));
    How how{.lease = lease.token()};
    if (i % 3 == 1) how.notify = ByteView();
    REQUIRE_OK(finish(s.p.session.write(0, 0, 8, how)));
    if (i % 3 == 0) CHECK_ERROR(deadline, "", lease.wait());
  }
  s.world.run_for(Seconds(0.01));
  const Stats owner = s.p.target.stats();
  CHECK((owner.leases == 0 && s.p.initiator.stats().claims == 0));
  CHECK((owner.leases_succeeded == 100 && owner.leases_failed == 200));
}

TEST_CASE("past the limit on peers comes a typed refusal, in either direction", "[faults]") {
  sim::World world(1);
  const Options options{.log_level = LogLevel::off, .max_peers = 1};
  const std::array engines = {world.add_engine("a", {}, options),
                              world.add_engine("b", {}, options),
                              world.add_engine("c", {}, options)};
  must(engines[0].connect(engines[1].endpoint()));
  CHECK_ERROR(exhausted, "max_peers", engines[0].connect(engines[2].endpoint()));
  CHECK_ERROR(exhausted, "max_peers", engines[2].connect(engines[1].endpoint()));
  CHECK(world.elapsed() < Seconds(0.1));
}

TEST_CASE("a peer's slow disk is no stall", "[faults]") {
  const char* const backend = GENERATE("tcp", "rdma");
  Simulation s("mlx5", 4096, {.backends = {backend}, .packing = std::optional<bool>()});
  const Region file = s.bed.buffer(4096, Kind::file).register_with(s.p.target);
  const Session session =
      must(s.initiator.session(s.p.local_regions, must(s.initiator.attach(file.descriptor()))));
  s.world.disk_fate = [] { return sim::World::DiskFate(std::chrono::seconds(20), 0); };
  CHECK_OK(finish(session.write(0, 0, 4096)));
  CHECK_OK(finish(session.read(0, 0, 4096)));
  CHECK((s.world.elapsed() >= Seconds(40) && total_of(s.initiator).stalls == 0));
}

}  // namespace
}  // namespace railio::test
