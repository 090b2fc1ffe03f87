// How rails find their partners and their addresses, on simulated NICs.
#include <set>

#include "backends/rdma/description.h"
#include "tests/support/simulation.h"

namespace railio::test {
namespace {

const Options rdma_only{.backends = {"rdma"}, .log_level = LogLevel::off};

/// A NIC on each of these networks. With `subnets`, their addresses tell them apart.
std::vector<sim::Profile> on_networks(const std::vector<int>& networks, bool subnets,
                                      const char* kind = "mlx5") {
  std::vector<sim::Profile> nics;
  for (const int network : networks) {
    nics.emplace_back(sim::profile(kind)).network = network;
    if (subnets) nics.back().subnet = static_cast<std::uint8_t>(network);
  }
  return nics;
}

TEST_CASE("rails pair by subnet, with no attempt at any other pair", "[rdma]") {
  Simulation s(on_networks({1, 2, 3}, true), on_networks({3, 1, 2}, true), rdma_only);
  CHECK(has(s.settled(), "6 lanes over sim0 to sim1, sim1 to sim2, sim2 to sim0"));
  CHECK(s.world.fabric().connections().size() == 12);
  check_both_ways(s.p);
}

TEST_CASE("rails whose addresses tell nothing find each other by probing", "[rdma]") {
  const char* kind = GENERATE("infiniband", "mlx5");
  Simulation s(on_networks({1, 2, 3}, false, kind), on_networks({1, 3, 2}, false, kind), rdma_only);
  s.world.run_for(Seconds(10));
  const std::string explanation = s.p.session.explain();
  INFO(explanation);
  CHECK((has(explanation, "6 lanes") && has(explanation, "sim1 to sim2") &&
         has(explanation, "sim2 to sim1")));
  check_both_ways(s.p);
}

TEST_CASE("routed rails, each in a subnet of its own, pair with their namesakes", "[rdma]") {
  std::vector near = on_networks({1, 2}, true);
  std::vector far = on_networks({1, 2}, true);
  for (sim::Profile& nic : far) nic.subnet += 100;
  Simulation s(near, far, rdma_only);
  CHECK(has(s.settled(), "4 lanes over sim0, sim1"));
  check_both_ways(s.p);
}

TEST_CASE("a pair that does not answer is dropped, and delays no other", "[rdma]") {
  std::vector far = on_networks({1, 2}, true);
  std::vector near = far;
  SECTION("no packet passes") { far[0].network = 9; }
  SECTION("only small packets pass") { near[0].switch_mtu = IBV_MTU_1024; }
  Simulation s(near, far, rdma_only);
  // The world's clock, from before the engines were made: the probe itself has seconds to go.
  CHECK(s.world.elapsed() < Seconds(0.2));
  CHECK(has(s.p.session.explain(), "2 lanes over sim1; sim0 has not answered yet"));
  check_both_ways(s.p);
  s.world.run_for(Seconds(5));
  CHECK(has(s.p.session.explain(), "rail sim0: cannot open a lane: its probe failed"));
  CHECK(s.p.initiator.stats().rails[0].bytes == 0);
}

TEST_CASE("a session whose every pair is unreachable says why", "[rdma]") {
  const auto apart = [] {
    Simulation(on_networks({1}, false), on_networks({2}, false), rdma_only);
  };
  CHECK_THROWS_WITH(apart(), ContainsText("retries exceeded"));
}

TEST_CASE("each pair takes the best GIDs that both ports have", "[rdma]") {
  std::vector near(1, sim::profile("mlx5"));
  std::vector far = near;
  near[0].ipv6 = far[0].ipv6 = true;
  Options options = rdma_only;
  const auto [near_ipv4, far_ipv4, rule, index] = GENERATE(
      std::tuple(true, true, "", 7), std::tuple(false, false, "", 5),
      std::tuple(true, false, "", 5), std::tuple(false, true, "", 5),
      std::tuple(true, true, "fd00::/16", 5), std::tuple(true, true, "10.0.0.0/8, sim0=5", 5),
      std::tuple(true, true, "sim9=5, eth_sim0", 7));
  CAPTURE(near_ipv4, far_ipv4, rule);
  near[0].ipv4 = near_ipv4;
  far[0].ipv4 = far_ipv4;
  must(options.set("gid", rule));
  Simulation s(near, far, options);
  check_both_ways(s.p);
  for (const auto& connection : s.world.fabric().connections()) {
    CHECK(connection.attributes.ah_attr.grh.sgid_index == index);
  }
}

TEST_CASE("a rule that no GID fits shows the table", "[rdma]") {
  Bed bed("sim:mlx5");
  const auto start = [&](const char* rule) {
    return bed.try_engine(Bed::Role::target, {.gid = {rule}});
  };
  CHECK_ERROR(unsupported, "7: 10.0.0.5/16 (RoCE v2, eth_sim0)", start("192.168.0.0/16"));
  for (const char* wrong : {"10.0.0.0/33", "256", "sim0=", "=3", "10.0.0", "-1"}) {
    CHECK_ERROR(invalid_argument, "option gid", start(wrong));
  }
}

TEST_CASE("a GID that comes back late, in another slot, is found", "[rdma]") {
  Options options = rdma_only;
  options.qps_per_nic = 1;
  Simulation s("mlx5", 1 << 16, options);
  const std::size_t host = GENERATE(0U, 1U);
  s.world.fabric().move_gids({host, 0}, -1);
  const Transfer waiting = must(s.p.session.write(0, 0, 1 << 16));
  s.world.run_for(Seconds(6));
  s.world.fabric().move_gids({host, 0}, 4);
  REQUIRE_OK(waiting.wait(patience));
  CHECK_SAME(s.p.remote[0].read(), s.p.local_model[0]);
  CHECK(std::ranges::any_of(s.world.fabric().connections(), [](const auto& connection) {
    return connection.attributes.ah_attr.grh.sgid_index == 11;
  }));
}

TEST_CASE("peers get an address that comes after the start", "[rdma]") {
  sim::Profile late = sim::profile("mlx5");
  late.gid_shift = -1;
  Bed bed("tcp");
  sim::World world(1);
  const IOEngine target = world.add_engine("target", {late}, rdma_only);
  const IOEngine initiator = world.add_engine("initiator", {sim::profile("mlx5")}, rdma_only);
  if (GENERATE(false, true)) must(initiator.connect(target.endpoint()));
  world.fabric().move_gids({0, 0}, 0);
  world.run_for(Seconds(0.01));
  Pairing p(bed, {}, initiator, target);
  check_both_ways(p);
}

TEST_CASE("a container takes its own GID before those of other namespaces", "[unit]") {
  const auto gid = [](std::uint8_t index, bool foreign) {
    return rdma::Gid{.subnet = {{0xfd, index}},
                     .type = IBV_GID_TYPE_ROCE_V2,
                     .index = index,
                     .foreign = foreign};
  };
  const rdma::GidRules rules = must(rdma::GidRules::parse({}));
  const auto usable = must(rules.select("nic", {gid(1, true), gid(6, false), gid(7, true)}));
  CHECK((usable.size() == 1 && usable[0].index == 6));
  CHECK(must(rules.select("nic", {gid(1, true)})).size() == 1);
}

TEST_CASE("a bond at either end gets queue pairs with different flow labels", "[rdma]") {
  std::vector<std::vector<sim::Profile>> ends(2, {sim::profile("mlx5")});
  ends[GENERATE(0U, 1U)][0].bond_members = 2;
  Simulation s(ends[0], ends[1], rdma_only);
  REQUIRE(has(s.settled(), "4 lanes"));
  check_both_ways(s.p);
  std::multiset<std::uint32_t> labels;
  for (const auto& connection : s.world.fabric().connections()) {
    labels.insert(connection.attributes.ah_attr.grh.flow_label);
  }
  for (const std::uint32_t label : labels) {
    // Both ends of a lane have it, since READ data leaves from the target.
    CHECK((label != 0 && labels.count(label) == 2));
    CHECK(s.world.fabric().counts().bytes_by_flow_label.at(label) > 64 << 10);
  }
}

TEST_CASE("a peer's list of rails is read whole or refused", "[unit]") {
  const std::vector<rdma::RailDescription> rails = {{2, {{{{0xfd, 1}, 64}, IBV_GID_TYPE_ROCE_V2}}},
                                                    {0, {}}};
  const Bytes bytes = rdma::encode(rails);
  CHECK(as_text(bytes) == std::string("\x02\x02\0\x01\x02\x40\xfd\x01", 8) + std::string(17, '\0'));
  CHECK(rdma::encode(must(rdma::decode_rails(bytes))) == bytes);
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    CHECK(!rdma::decode_rails(ByteView(bytes).first(size)));
  }
}

}  // namespace
}  // namespace railio::test
