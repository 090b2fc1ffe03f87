// NICs that come and go, spares, and a control connection that has only lanes left, in a simulated
// world. Times are the world's.
#include <malloc.h>
#include <unistd.h>

#include <cerrno>

#include "tests/support/channels.h"
#include "tests/support/simulation.h"

namespace railio::test {
namespace {

using Fabric = sim::Fabric;

std::vector<sim::Profile> separate_rails(std::size_t count) {
  std::vector<sim::Profile> nics(count, sim::profile("mlx5"));
  for (std::size_t i = 0; i < count; ++i)
    nics[i].network = nics[i].subnet = static_cast<std::uint8_t>(i);
  return nics;
}

/// The initiator's RDMA rails that a write and a read use now.
std::string carrying(Simulation& s) {
  const Stats before = s.p.initiator.stats();
  s.p.local[0].write(s.p.local_model[0] =
                         random_bytes(s.p.local_model[0].size(), before.transfers_submitted));
  check_both_ways(s.p);
  const Stats after = s.p.initiator.stats();
  std::string names;
  for (std::size_t i = 0; i < after.rails.size(); ++i) {
    if (after.rails[i].bytes > before.rails[i].bytes) names += after.rails[i].name + " ";
  }
  return names;
}

TEST_CASE("a NIC that is added, or a port that comes up, is in use within 2 s", "[faults]") {
  const std::size_t late_host = GENERATE(0, 1);
  const std::size_t at_first = GENERATE(0, 1);
  const bool is_added = GENERATE(false, true);
  const std::vector<sim::Profile> all = separate_rails(at_first + 1);
  std::array nics = {all, all};
  is_added ? nics[late_host].pop_back() : void(nics[late_host].back().port_state = IBV_PORT_DOWN);
  Simulation s(nics[0], nics[1], {.log_level = LogLevel::off, .packing = GENERATE(false, true)});
  s.world.run_for(Seconds(20.1));
  CHECK(carrying(s) == (at_first == 0 ? "tcp " : "sim0 "));
  is_added ? s.world.fabric().add_device(late_host, all.back())
           : s.world.fabric().set_link({late_host, at_first}, Fabric::Link::up);
  s.world.run_for(Seconds(2));
  CHECK(carrying(s) == (at_first == 0 ? "sim0 " : "sim0 sim1 "));
}

TEST_CASE("a NIC that is reset is let go of, and is then used again", "[faults]") {
  const std::size_t count = GENERATE(1, 2);
  const Fabric::NicId nic{GENERATE(0U, 1U), 0};
  const bool silently = GENERATE(false, true);
  Simulation s(separate_rails(count), separate_rails(count),
               {.backends = {"rdma"}, .log_level = LogLevel::off});
  const Listener listener = must(s.p.target.listen("news"));
  const Channel near = must(s.p.session.peer().channel("news"));
  const Channel far = must(listener.accept());
  for (int round = 0; round < 2; ++round) {
    const Transfer transfer = must(s.p.session.write(0, 0, 1 << 19));
    s.world.fabric().remove_device(nic, silently);
    s.world.run_for(Seconds(1));
    CHECK(s.world.fabric().counts().contexts == 2 * count - 1);
    s.world.fabric().restore_device(nic);
    s.world.run_for(Seconds(2));
    CHECK((transfer.done() && !transfer.error()));
    CHECK(carrying(s) == (count == 1 ? "sim0 " : "sim0 sim1 "));
    REQUIRE_OK(near.send(as_bytes("again"), patience));
    CHECK(as_text(next_message(far).data()) == "again");
    const Stats stats = s.p.initiator.stats();
    CHECK((stats.rails.size() == count && stats.rails[0].state == "working"));
  }
}

TEST_CASE("a NIC that is reset executes its region's atomics again", "[faults]") {
  Simulation s("mlx5", 4096, {.backends = {"rdma"}, .log_level = LogLevel::off}, 1, 2);
  std::uint64_t word = 0;
  const Region region =
      must(s.p.target.register_address(&word, sizeof word, {.nic_atomics = true}));
  const Region own = s.bed.buffer(8).register_with(s.p.initiator);
  const Session session =
      must(s.p.initiator.session(own, must(s.p.initiator.attach(region.descriptor()))));
  CHECK(must(must(session.fetch_add(0, 5)).wait(patience)) == 0);
  s.world.fabric().remove_device({1, 0});
  s.world.fabric().restore_device({1, 0});
  s.world.run_for(Seconds(2));
  CHECK(must(must(session.fetch_add(0, 5)).wait(patience)) == 5);
  CHECK(s.world.fabric().counts().atomics == 2);
}

TEST_CASE("a peer that was away learns of the rails and keys that have come", "[faults]") {
  Simulation s(separate_rails(2), separate_rails(1),
               {.backends = {"rdma"}, .log_level = LogLevel::off});
  s.world.freeze(s.p.initiator, true);
  s.world.run_for(Seconds(15));
  s.world.fabric().add_device(1, separate_rails(2).back());
  s.world.run_for(Seconds(2));
  s.world.freeze(s.p.initiator, false);
  s.world.run_for(Seconds(2));
  CHECK(carrying(s) == "sim0 sim1 ");
}

TEST_CASE("memory is registered on a spare only once that is needed", "[faults]") {
  constexpr std::size_t bytes = 4 << 20;
  std::vector<sim::Profile> nics = separate_rails(4);
  for (sim::Profile& spare : std::span(nics).subspan(1)) spare.gigabits = 25;
  const bool packs = GENERATE(false, true);
  Simulation s(nics, nics,
               {.backends = {"rdma"},
                .log_level = LogLevel::off,
                .frame_bytes = 4096,
                .packing = packs,
                .slots = 2},
               bytes);
  // For both ends. The slots and the lanes' own buffers add less than one more.
  const auto copies = [&] { return s.world.fabric().counts().pinned_bytes / (2 * bytes); };
  CHECK((carrying(s) == "sim0 " && copies() == 1));
  for (const std::size_t nic : {0U, 2U, 3U})
    s.world.fabric().set_link({0, nic}, Fabric::Link::port_down);
  CHECK((carrying(s) == "sim1 " && copies() == 2));
}

TEST_CASE("a spare that refuses the memory is passed over", "[faults]") {
  std::vector<sim::Profile> nics = separate_rails(2);
  nics[1].gigabits = 25;
  Simulation s(nics, nics, {.log_level = LogLevel::off, .max_mr_bytes = 4096});
  s.world.fabric().fail("reg_mr", ENOMEM, GENERATE(100, 400));
  s.world.fabric().set_link({0, 0}, Fabric::Link::port_down);
  CHECK((carrying(s) == "tcp " && s.p.initiator.stats().fallbacks > 0));
}

TEST_CASE("a spare that has refused the slots costs later sessions nothing", "[faults]") {
  std::vector<sim::Profile> nics = separate_rails(2);
  nics[1].gigabits = 25;
  Simulation s(nics, nics, {.log_level = LogLevel::off, .packing = true});
  s.world.fabric().fail("reg_mr", ENOMEM, GENERATE(range(4, 24, 2)), 1000);
  s.world.fabric().set_link({0, 0}, Fabric::Link::port_down);
  check_both_ways(s.p);
  s.world.fabric().clear_failures();
  s.world.fabric().set_link({0, 0}, Fabric::Link::up);
  s.world.run_for(Seconds(10));
  const Region own = s.bed.buffer(4096).register_with(s.p.initiator);
  const Region other = s.bed.buffer(4096).register_with(s.p.target);
  const Session fresh =
      must(s.p.initiator.session(own, must(s.p.initiator.attach(other.descriptor()))));
  CHECK((fresh.backend() == "rdma" && fresh.path() == Path::packed));
}

TEST_CASE("with no IP path the control connection goes over a lane, and comes back", "[faults]") {
  Simulation s(separate_rails(2), separate_rails(2),
               {.backends = {"rdma"}, .log_level = LogLevel::off});
  const std::size_t idle_qps = s.world.fabric().counts().qps;
  s.world.pipes().partition(GENERATE(0, 1), std::chrono::seconds(100), {});
  // Each of these needs the control connection, and all together more than its window.
  const auto notify = [&] {
    const Bytes payload = random_bytes(limits::notification_bytes, 1);
    for (int i = 0; i < 6; ++i) {
      REQUIRE_OK(finish(s.p.session.write(0, 0, 8, {.notify = payload})));
      CHECK(std::get<Notification>(s.p.target.poll().at(0)).payload == payload);
    }
  };
  notify();
  s.world.run_for(Seconds(30));
  s.world.fabric().set_link({1, 0}, GENERATE(Fabric::Link::port_down, Fabric::Link::black_hole));
  CHECK(carrying(s) == "sim1 ");
  notify();
  CHECK(s.world.elapsed() < Seconds(60));
  s.world.fabric().set_link({1, 0}, Fabric::Link::up);
  s.world.run_for(Seconds(80));
  CHECK((s.p.initiator.stats().reconnections == 3 && s.world.fabric().counts().qps == idle_qps));
  CHECK(s.p.initiator.stats().peers_lost + s.p.target.stats().peers_lost == 0);
}

TEST_CASE("two control lanes stand by, whichever request reaches the peer first", "[faults]") {
  Simulation s("mlx5", 4096, {.backends = {"rdma"}, .qps_per_nic = 3}, GENERATE(range(1U, 31U)), 3);
  s.world.run_for(Seconds(1));
  // Each end of nine data lanes and of two control lanes.
  CHECK(s.world.fabric().counts().qps == 22);
}

TEST_CASE("an engine pins none of the heap, which a fork could then tear", "[faults]") {
  sim::World world(1);
  const IOEngine near = world.add_engine("near", separate_rails(1), {.backends = {"rdma"}});
  const IOEngine far = world.add_engine("far", separate_rails(1), {.backends = {"rdma"}});
  const Region theirs = must(far.allocate(4096));
  const Session session =
      must(near.session(must(near.allocate(4096)), must(near.attach(theirs.descriptor()))));
  const auto pinned = world.fabric().pinned_addresses();
  const auto heap_end = reinterpret_cast<std::uintptr_t>(sbrk(0));
  const std::size_t heap_bytes = mallinfo2().arena;
  CHECK(pinned.size() > 2);
  CHECK(std::ranges::none_of(pinned, [&](auto at) { return heap_end - at <= heap_bytes; }));
}

TEST_CASE("a port that fails together with the IP path loses no peer", "[faults]") {
  Simulation s(separate_rails(2), separate_rails(2),
               {.backends = {"rdma"}, .log_level = LogLevel::off});
  s.world.run_for(Seconds(1));
  const std::size_t port = GENERATE(0, 1);
  s.world.pipes().partition(1, std::chrono::seconds(100), {});
  s.world.fabric().set_link({1, port}, GENERATE(Fabric::Link::port_down, Fabric::Link::black_hole));
  CHECK(carrying(s) == (port == 0 ? "sim1 " : "sim0 "));
  s.world.run_for(Seconds(30));
  CHECK(s.p.initiator.stats().peers_lost + s.p.target.stats().peers_lost == 0);
}

TEST_CASE("an engine says goodbye over a lane too", "[faults]") {
  Simulation s("mlx5", 4096, {.backends = {"rdma"}, .log_level = LogLevel::off});
  s.world.pipes().partition(0, std::chrono::seconds(100), {});
  s.world.run_for(Seconds(20));
  s.p.initiator.close();
  s.world.run_for(Seconds(20));
  CHECK((s.p.target.stats().peers == 0 && s.p.target.stats().peers_lost == 0));
  CHECK(s.world.fabric().counts().qps == 0);
}

TEST_CASE("a transfer of high priority passes a large one", "[faults]") {
  constexpr std::size_t bytes = 16 << 20;
  sim::Profile nic = sim::profile("mlx5");
  nic.bytes_per_second = 25e6;
  Simulation s({nic}, {nic}, {.backends = {"rdma"}, .packing = GENERATE(false, true)}, bytes);
  const auto move = GENERATE(&Session::read, &Session::write);
  const auto time_of = [&](std::size_t size, Priority priority) {
    const Seconds start = s.world.elapsed();
    REQUIRE_OK(finish((s.p.session.*move)(0, 0, size, {.priority = priority})));
    return (s.world.elapsed() - start).count();
  };
  const double alone = time_of(1 << 20, Priority::normal);
  const auto beside = [&](Priority priority) {
    const Transfer bulk =
        must((s.p.session.*move)(bytes / 2, bytes / 2, bytes / 2, {.priority = priority}));
    s.world.run_for(Seconds(0.15));
    return bulk;
  };
  const Transfer normal = beside(Priority::normal);
  CHECK(time_of(4096, Priority::high) < 0.007);
  CHECK(time_of(4096, Priority::normal) < 0.010);
  CHECK(time_of(1 << 20, Priority::high) < 1.25 * alone + 0.005);
  CHECK(time_of(16 << 10, Priority::low) < 0.05);
  CHECK(!normal.done());
  REQUIRE_OK(normal.wait(patience));
  const Transfer low = beside(Priority::low);
  CHECK(time_of(1 << 20, Priority::normal) < 1.25 * alone + 0.005);
  REQUIRE_OK(low.wait(patience));
}

TEST_CASE("a priority that has a class of its own has lanes of its own", "[faults]") {
  Simulation s(
      "mlx5", 1 << 20,
      {.backends = {"rdma"}, .qps_per_nic = 1, .high_traffic_class = 160, .low_service_level = 5});
  std::set<std::pair<int, int>> classes;
  for (const Fabric::Connection& each : s.world.fabric().connections())
    classes.emplace(each.attributes.ah_attr.grh.traffic_class, each.attributes.ah_attr.sl);
  CHECK(classes == std::set<std::pair<int, int>>{{106, 0}, {160, 0}, {106, 5}});
  REQUIRE_OK(finish(s.p.session.write(0, 0, 1 << 20, {.priority = Priority::high})));
  CHECK(s.world.fabric().counts().bytes_by_traffic_class[160] >= 1 << 20);
  CHECK_ERROR(invalid_argument, "priority", s.p.session.write(0, 0, 8, {.priority = Priority{3}}));
}

}  // namespace
}  // namespace railio::test
