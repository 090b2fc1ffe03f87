// Faults of rails, one at a time, in a simulated world. Times are the world's.
#include <cerrno>

#include "tests/support/simulation.h"

namespace railio::test {
namespace {

using Link = sim::Fabric::Link;

constexpr std::size_t four_mib = 4 << 20;
const Options nics_alone{.backends = {"rdma"}, .log_level = LogLevel::off};

std::vector<sim::Profile> rails_at(const std::vector<double>& rates, const char* kind = "mlx5") {
  std::vector<sim::Profile> nics;
  for (const double rate : rates) {
    sim::Profile& nic = nics.emplace_back(sim::profile(kind));
    nic.bytes_per_second = rate;
    nic.network = nic.subnet = static_cast<std::uint8_t>(nics.size());
  }
  return nics;
}

Simulation on_rails(const std::vector<double>& rates, const Options& options = nics_alone) {
  return {rails_at(rates), rails_at(rates), options, four_mib};
}

RailStats rail(const Simulation& s, std::size_t number) {
  return s.p.initiator.stats().rails[number];
}

/// Moves all of the pair, with `fault` in the middle.
void transfer_through(Simulation& s, bool read, const std::function<void()>& fault) {
  const std::uint64_t before = rail(s, 0).bytes;
  const Transfer transfer = must((s.p.session.*(read ? &Session::read : &Session::write))(
      0, 0, four_mib, {.notify = ByteView()}));
  s.world.run_for(Seconds(0.0005));
  REQUIRE((!transfer.done() && rail(s, 0).bytes - before < four_mib));
  fault();
  REQUIRE_OK(transfer.wait(patience));
  s.p.model(read, 0, 0, 0, four_mib);
  s.world.run_for(Seconds(0.1));
  CHECK((s.p.difference() == "same" && s.p.target.poll().size() == 1));
}

TEST_CASE("a lost rail costs no transfer, and comes back on new queue pairs", "[faults]") {
  Simulation s = on_rails({1e9, 1e9});
  const sim::Fabric::NicId nic{GENERATE(0U, 1U), 0};
  const Link link = GENERATE(Link::port_down, Link::port_down_unheard, Link::black_hole);
  transfer_through(s, GENERATE(false, true), [&] { s.world.fabric().set_link(nic, link); });
  CHECK((s.p.initiator.stats().chunks_retried > 0 &&
         (rail(s, 0).stalls > 0) == (link != Link::port_down)));
  CHECK(has(s.p.session.explain(), "2 lanes over sim1"));
  const bool own_port = nic.host == 0 && link == Link::port_down;
  if (own_port) {
    // That its addresses change does not bring it up.
    s.world.fabric().move_gids(nic, 0);
    s.world.run_for(Seconds(0.01));
  }
  CHECK((rail(s, 0).state == (own_port ? "down" : "failed") && rail(s, 1).state == "working"));
  CHECK((s.p.initiator.stats().failovers > 0 && rail(s, 0).failed_lanes == 2));

  const std::size_t connections = s.world.fabric().connections().size();
  s.world.run_for(Seconds(60));
  // Attempts back off: two lanes, of two ends each, no more often than every few seconds.
  CHECK(s.world.fabric().connections().size() - connections <= 4 * 15UL);
  s.world.fabric().set_link(nic, Link::up);
  s.world.run_for(Seconds(link == Link::port_down ? 0.01 : 10));
  CHECK((has(s.p.session.explain(), "4 lanes") && rail(s, 0).state == "working"));
  const std::uint64_t before = rail(s, 0).bytes;
  check_both_ways(s.p);
  CHECK((rail(s, 0).bytes > before && s.world.fabric().counts().qps == 12));
}

TEST_CASE("a write whose notification arrived unacknowledged is not sent again", "[faults]") {
  Simulation s = on_rails({0, 0});
  for (const std::size_t nic : {0U, 1U}) s.world.fabric().set_link({0, nic}, Link::acks_lost);
  const Transfer transfer = must(s.p.session.write(0, 0, 100, {.notify = ByteView()}));
  REQUIRE(s.p.target.poll(patience).size() == 1);
  s.p.remote[0].write(s.p.remote_model[0]);
  for (const std::size_t nic : {0U, 1U}) s.world.fabric().set_link({0, nic}, Link::black_hole);
  CHECK_OK(transfer.wait(patience));
  CHECK((s.p.difference() == "same" && s.p.target.poll().empty()));
}

TEST_CASE("with every rail down a session goes to TCP and returns, or else waits", "[faults]") {
  const bool fallback = GENERATE(true, false);
  Simulation s = on_rails({1e9, 1e9}, {.fallback = fallback, .log_level = LogLevel::off});
  const auto set_all = [&](Link link) {
    for (const std::size_t nic : {0U, 1U}) s.world.fabric().set_link({1, nic}, link);
  };
  if (fallback) {
    transfer_through(s, false, [&] { set_all(Link::black_hole); });
    CHECK((s.p.session.backend() == "tcp" && s.p.initiator.stats().fallbacks == 1));
  } else {
    set_all(Link::port_down);
    CHECK_ERROR(deadline, "no rail works",
                finish(s.p.session.write(0, 0, 8, {.deadline = Seconds(1)})));
  }
  const Transfer waiting = must(s.p.session.write(0, 0, four_mib));
  set_all(Link::up);
  REQUIRE_OK(waiting.wait(patience));
  s.world.run_for(Seconds(10));
  CHECK(s.p.session.backend() == "rdma");
}

TEST_CASE("a far slower rail holds no transfer up", "[faults]") {
  Simulation s = on_rails({GENERATE(2e5, 1e6), 2e7});
  for (int i = 0; i < 4; ++i) REQUIRE_OK(finish(s.p.session.write(0, 0, four_mib)));
  const Seconds start = s.world.elapsed();
  for (int i = 0; i < 4; ++i) REQUIRE_OK(finish(s.p.session.write(0, 0, four_mib)));
  CHECK((s.world.elapsed() - start).count() < 1.1 * 4 * four_mib / 2e7);
}

TEST_CASE("a slow rail is not taken for a stalled one, and rails carry what they can", "[faults]") {
  Simulation s = on_rails({2.5e6, 1e7});
  const bool small = GENERATE(false, true);
  REQUIRE_OK(finish(s.p.session.write(0, 0, four_mib)));
  const std::pair before{rail(s, 0).bytes, rail(s, 1).bytes};
  std::vector<Transfer> transfers;
  const std::size_t size = small ? 64 << 10 : four_mib;
  for (std::size_t sent = 0; sent < 4 * four_mib; sent += size)
    transfers.push_back(must(s.p.session.write(0, 0, size)));
  REQUIRE_OK(wait_all(transfers, patience));
  const double ratio = static_cast<double>(rail(s, 1).bytes - before.second) /
                       static_cast<double>(rail(s, 0).bytes - before.first);
  CAPTURE(ratio);
  CHECK((ratio > 3 && ratio < 5.5 && rail(s, 0).errors + rail(s, 1).errors == 0));
}

TEST_CASE("a peer that pauses makes no stall", "[faults]") {
  Simulation s = on_rails({0});
  s.world.freeze(s.p.target, true);
  const Transfer transfer = must(s.p.session.write(0, 0, 1000));
  s.world.run_for(Seconds(3));
  s.world.freeze(s.p.target, false);
  CHECK_OK(transfer.wait(patience));
  CHECK(s.rail().errors == 0);
}

TEST_CASE("a small transfer overtakes most of a huge one", "[faults]") {
  Simulation s = on_rails({2.5e6});
  const Transfer large = must(s.p.session.write(0, 0, four_mib));
  s.world.run_for(Seconds(0.3));
  const std::uint64_t before = s.rail().bytes;
  REQUIRE_OK(finish(s.p.session.write(0, 0, GENERATE(64, 200 << 10))));
  CHECK((!large.done() && s.rail().bytes - before < four_mib / 3));
}

TEST_CASE("a transfer that breaks every lane fails alone", "[faults]") {
  Simulation s = on_rails({0});
  s.world.fabric().refuse_length(777, IBV_WC_REM_ACCESS_ERR);
  std::vector<Transfer> innocent;
  innocent.reserve(8);
  for (int i = 0; i < 4; ++i) innocent.push_back(must(s.p.session.write(0, 0, 100)));
  const Transfer poison = must(s.p.session.write(1000, 1000, 777));
  for (int i = 0; i < 4; ++i) innocent.push_back(must(s.p.session.write(0, 0, 100)));
  CHECK_ERROR(device, "remote access error", poison.wait(patience));
  CHECK_OK(wait_all(innocent, patience));
}

TEST_CASE("a cancellation stops the work, and spares other transfers on its lanes", "[faults]") {
  Options options = nics_alone;
  options.stall_timeout = Seconds(0);
  Simulation s = on_rails({1e7}, options);
  const bool stuck = GENERATE(false, true);
  s.world.fabric().hold(stuck);
  const Transfer other = must(s.p.session.write(0, 0, 100));
  const Transfer doomed = must(s.p.session.write(100, 100, four_mib - 100));
  s.world.run_for(Seconds(0.01));
  doomed.cancel();
  CHECK_ERROR(cancelled, "", doomed.wait(patience));
  CHECK(s.rail().bytes < four_mib / 4);
  s.p.remote[0].write(s.p.remote_model[0]);
  s.world.fabric().hold(false);
  CHECK_OK(other.wait(patience));
  s.world.run_for(Seconds(1));
  CHECK_SAME(ByteView(s.p.remote[0].read()).subspan(100),
             ByteView(s.p.remote_model[0]).subspan(100));
}

TEST_CASE("a removed device is left behind, and its objects are accounted for", "[faults]") {
  Simulation s = on_rails({1e9, 1e9});
  const std::size_t host = GENERATE(0U, 1U);
  const IOEngine& owner = host == 0 ? s.p.initiator : s.p.target;
  transfer_through(s, false, [&] { s.world.fabric().remove_device({host, 0}); });
  CHECK(owner.stats().undestroyed > 0);
  CHECK_OK(owner.register_address(s.p.local[0].data(), 64));
  // Its descriptors stay readable, and must not keep the engine busy.
  s.world.run_for(Seconds(20));
  CHECK(!owner.step());
  s.world.close_engines();
  CHECK(s.world.fabric().counts().objects() == 0);
}

TEST_CASE("a destroy that fails is counted, and tried until it works", "[faults]") {
  CapturedLog log;
  Simulation s = on_rails({0}, {.backends = {"rdma"}, .qps_per_nic = 1});
  const std::size_t objects = s.world.fabric().counts().objects();
  s.world.fabric().fail(GENERATE("destroy_qp", "dereg_mr"), EBUSY, 0, 6);
  s.world.fabric().kill_queue_pair({0, 0});
  check_both_ways(s.p);
  CHECK((s.p.initiator.stats().undestroyed > 0 && log.lines_with("Stats::undestroyed") > 0));
  s.world.run_for(Seconds(30));
  CHECK((s.p.initiator.stats().undestroyed == 0 && s.world.fabric().counts().objects() == objects));
}

TEST_CASE("a completion queue that could not be destroyed is left to its device", "[faults]") {
  Simulation s =
      on_rails({0}, {.backends = {"rdma"}, .log_level = LogLevel::off, .qps_per_nic = 1});
  s.world.fabric().fail("destroy_cq", EIO, 0, 2);
  s.world.fabric().kill_queue_pair({0, 0});
  check_both_ways(s.p);
  s.world.run_for(Seconds(30));
  CHECK(s.p.initiator.stats().undestroyed == 1);
  s.p.initiator.close();
  s.p.target.close();
  CHECK(s.world.fabric().counts().objects() == 0);
}

TEST_CASE("a number that a device gives out again is kept unused for a time", "[faults]") {
  Simulation s(rails_at({0}, "ionic"), rails_at({0}, "ionic"), nics_alone);
  const std::size_t qps = s.world.fabric().counts().qps;
  s.world.fabric().kill_queue_pair({0, 0});
  s.world.run_for(Seconds(0.1));
  // The fabric itself objects if one of them is connected too soon.
  CHECK((has(s.p.session.explain(), "2 lanes") && s.world.fabric().counts().qps == qps + 2));
  s.world.run_for(Seconds(7));
  CHECK(s.world.fabric().counts().qps == qps);
}

TEST_CASE("flushes to a GPU work again after their port has been down", "[faults]") {
  Bed bed("sim:mlx5", StandInGpu::Traits{});
  const std::vector one(1, sim::profile("mlx5"));
  Pairing p(bed, {.kinds = {{Kind::host, Kind::gpu}}},
            must(bed.try_engine(Bed::Role::initiator, {}, one)),
            must(bed.try_engine(Bed::Role::target, {}, one)));
  settled(p.session);
  // The write and its marker pass, and the flush fails.
  bed.fabric().fail("deliver", IBV_WC_RETRY_EXC_ERR, 2);
  REQUIRE_OK(finish(p.session.write(0, 0, 1000)));
  p.model(false, 0, 0, 0, 1000);
  CHECK((p.difference() == "same" && p.initiator.stats().chunks_retried > 0));
}

TEST_CASE("writes to a GPU that no marker followed are flushed before a revocation ends",
          "[faults]") {
  Bed bed("sim:mlx5", StandInGpu::Traits{.flush = GpuFlush::runtime_call});
  Pairing p(bed, {.bytes = four_mib,
                  .kinds = {{Kind::host, Kind::gpu}},
                  .initiator = {.workers = 0, .fence_timeout = patience},
                  .target = {.fence_timeout = Seconds(0.01)}});
  const Lease lease = must(p.target.lease());
  REQUIRE_OK(finish(p.session.write(0, 0, 8, {.lease = lease.token()})));
  const std::uint64_t requests = bed.fabric().counts().requests;
  const Transfer late = must(p.session.write(0, 0, four_mib, {.lease = lease.token()}));
  REQUIRE(
      eventually([&] { return p.initiator.step() && bed.fabric().counts().requests > requests; }));
  REQUIRE(eventually([&] { return !bed.fabric().step(); }));
  lease.revoke();
  p.remote[0].write(p.remote_model[0]);
  bed.fabric().flush_gpu_writes();
  CHECK_SAME(p.remote[0].read(), p.remote_model[0]);
}

}  // namespace
}  // namespace railio::test
