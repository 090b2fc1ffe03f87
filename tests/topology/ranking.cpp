// The pure parts: which NICs memory takes, and which pairs of rails a session takes.
#include "topology/ranking.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "engine/routing/pairing.h"
#include "tests/support/check.h"
#include "tests/support/machines.h"
#include "topology/numa.h"

namespace railio::test {
namespace {

using topology::Costs;
using topology::PciAddress;
using topology::Place;
using Places = std::vector<Place>;

/// "0 2" for the first and the third.
std::string chosen_of(const Costs& costs) {
  std::string text;
  for (std::size_t i = 0; i < costs.size(); ++i) {
    if (costs[i] == 0) text += fmt::format("{}{}", text.empty() ? "" : " ", i);
  }
  return text;
}

Place at_bus(unsigned bus, std::vector<PciAddress> bridges = {}, double speed = 0) {
  return {.pci = PciAddress{0, static_cast<std::uint8_t>(bus)},
          .bridges = std::move(bridges),
          .bytes_per_second = speed};
}

TEST_CASE("PCI addresses are read as each source writes them", "[unit]") {
  for (const char* text : {"0000:1a:00.1", "1A:00.1", "00000000:1A:00.1"}) {
    CHECK(to_string(PciAddress::parse(text).value_or(PciAddress())) == "0000:1a:00.1");
  }
  for (const char* text :
       {"", "1a", "1a:00", "00.1", "1a:20.0", "1a:00.8", "0:0:1a:00.0", "x:00.0"}) {
    INFO(text);
    CHECK(!PciAddress::parse(text));
  }
}

TEST_CASE("tied GPUs share evenly, and no NIC that is as near stays idle", "[unit]") {
  for (unsigned gpu_count = 1; gpu_count <= 9; ++gpu_count) {
    for (unsigned nic_count = 1; nic_count <= 9; ++nic_count) {
      CAPTURE(gpu_count, nic_count);
      Places gpus;
      Places nics;
      for (unsigned i = 0; i < gpu_count; ++i) gpus.push_back(at_bus(100 + i));
      for (unsigned i = 0; i < nic_count; ++i) nics.push_back(at_bus(i));
      std::vector<long> users(nic_count);
      std::vector<long> shares;
      const std::vector<Costs> ranked = topology::rank_for_gpus(gpus, nics);
      for (const Costs& costs : ranked) {
        shares.push_back(std::ranges::count(costs, 0));
        for (std::size_t i = 0; i < nic_count; ++i) users[i] += costs[i] == 0 ? 1 : 0;
      }
      CHECK(
          (std::ranges::min(users) >= 1 && std::ranges::max(users) - std::ranges::min(users) <= 1));
      CHECK((std::ranges::min(shares) >= 1 &&
             std::ranges::max(shares) - std::ranges::min(shares) <= 1));
      // The order in which a process lists the NICs changes nothing.
      std::ranges::reverse(nics);
      std::vector<Costs> reversed = topology::rank_for_gpus(gpus, nics);
      for (Costs& costs : reversed) std::ranges::reverse(costs);
      CHECK(reversed == ranked);
    }
  }
}

TEST_CASE("an inner switch is nearer than an outer one, and of two as near the faster wins",
          "[unit]") {
  const PciAddress outer{0, 200};
  const PciAddress inner{0, 201};
  const auto nested = topology::rank_for_gpus(
      Places{at_bus(9, {outer, inner})}, Places{at_bus(1, {outer}), at_bus(2, {outer, inner})});
  CHECK(chosen_of(nested[0]) == "1");
  const auto mixed = topology::rank_for_gpus(Places{at_bus(8), at_bus(9)},
                                             Places{at_bus(1, {}, 25), at_bus(2, {}, 50)});
  CHECK((chosen_of(mixed[0]) == "1" && chosen_of(mixed[1]) == "1"));
}

TEST_CASE("a process that sees one switch's NICs leaves them to that switch's GPUs", "[unit]") {
  const PciAddress bridge{0, 200};
  const auto ranked = topology::rank_for_gpus(
      Places{at_bus(5), at_bus(6), at_bus(8, {bridge}), at_bus(9, {bridge})},
      Places{at_bus(1, {bridge}), at_bus(2, {bridge}), at_bus(3, {bridge}), at_bus(4, {bridge})});
  CHECK((chosen_of(ranked[2]) == "0 1" && chosen_of(ranked[3]) == "2 3"));
}

TEST_CASE("a slow NIC loses even to a fast one that is farther", "[unit]") {
  const PciAddress bridge{0, 200};
  const Places nics{at_bus(1, {bridge}, 3), at_bus(2, {}, 50), at_bus(3)};
  CHECK(chosen_of(topology::rank_for_gpus(Places{at_bus(9, {bridge})}, nics)[0]) == "1 2");
}

TEST_CASE("host memory takes the NICs of the nodes that its pages are in", "[unit]") {
  const Places nodes{
      {.numa = 0, .package = 0}, {.numa = 1, .package = 0}, {.numa = 2, .package = 1}};
  const Places nics{nodes[0], nodes[0], nodes[2], {}};
  const auto chosen = [&](const Places& where) {
    return chosen_of(topology::rank_for_host(where, nics));
  };
  CHECK(chosen({nodes[0]}) == "0 1");
  CHECK(chosen({nodes[1]}) == "0 1");
  CHECK(chosen({nodes[0], nodes[2]}) == "0 1 2");
  CHECK(chosen({}) == "0 1 2 3");
}

TEST_CASE("the kernel's answer for resident pages is a node of this machine", "[unit]") {
  REQUIRE(topology::this_machine().has_value());
  const topology::Machine& machine = *topology::this_machine();
  REQUIRE(!machine.nodes.empty());
  const Bytes bytes = random_bytes(GENERATE(1U, 5000U, 3U << 20U), 1);
  // A container may forbid the question, and then there is no answer.
  const std::vector<int> nodes = topology::nodes_of_pages(bytes.data(), bytes.size());
  CHECK(std::ranges::all_of(nodes, [&](int node) { return machine.node(node) != nullptr; }));
}

TEST_CASE("a file that places only some devices corrects those alone", "[unit]") {
  const auto file = topology::read_xml(R"(<system version="1"><cpu numaid="1">
    <pci busid="0000:90:00.0"><pci busid="0000:18:00.0"/></pci></cpu></system>)");
  const topology::Machine machine = corrected(machine_in("two-sockets.xml"), file.value());
  const Place& moved = *machine.find({0, 0x18});
  CHECK((moved.numa == 1 && moved.bytes_per_second > 6e10 && machine.gpus.size() == 4));
  CHECK(to_string(distance(moved, *machine.find({0, 0x9a}))) == "switch");
  CHECK(to_string(distance(*machine.find({0, 0x19}), *machine.find({0, 0x1a}))) == "switch");
}

TEST_CASE("a damaged topology file gives a machine or a reason", "[unit]") {
  const std::string whole = R"(<topology version="2.0"><object type="Machine" cpuset="0x3,,0x1">
    <object type="NUMANode" os_index="0" cpuset="0x3,,0x1"/><object type="Bridge" pci_busid="0:1:0.0">
    <object type="PCIDev" pci_busid="0000:02:00.0" pci_type="0302 [10de:1]" pci_link_speed="1"/>
    </object></object></topology>)";
  REQUIRE(topology::read_xml(whole).value().gpus.size() == 1);
  std::mt19937_64 random(GENERATE(1U, 2U));
  for (int round = 0; round < 2000; ++round) {
    std::string text = whole;
    text.replace(random() % text.size(), random() % 6, random() % 3, "\",x0[<f-"[random() % 8]);
    const auto machine = topology::read_xml(text);
    if (machine ? machine->gpus.size() > 1 : machine.error().empty()) FAIL(text);
  }
}

/// Rails 0 to 3 at each end. With `rail_only`, each has its own subnet.
std::string pairs_for(const detail::PairCosts& costs, bool rail_only,
                      const std::set<std::string>& failed = {}, std::size_t count = 0) {
  const auto name = [](const RailPair& p) { return fmt::format("{}{}", p.rail, p.peer_rail); };
  std::vector<RailPair> candidates;
  for (std::uint32_t i = 0; i < 16; ++i) {
    candidates.push_back({i / 4, i % 4, 1, !rail_only || i / 4 == i % 4, i / 4 == i % 4 ? 1U : 0U});
  }
  const auto health = [&](const RailPair& pair) {
    return failed.contains(name(pair)) ? detail::PairHealth::failed : detail::PairHealth::untried;
  };
  std::string text;
  for (const RailPair& pair : detail::choose_pairs({candidates, {&costs, 1}, health, count})) {
    text += (text.empty() ? "" : " ") + name(pair);
  }
  return text;
}

TEST_CASE("pairs of rails follow the subnets, the costs and the failures", "[unit]") {
  const Costs first{0, 9, 15, 15};
  const Costs third{15, 15, 0, 9};
  CHECK(pairs_for({first, first}, true) == "00");
  CHECK(pairs_for({first, third}, false) == "02");
  CHECK(pairs_for({first, third}, true) == "00 22");
  CHECK(pairs_for({first, first}, true, {"00"}) == "11");
  // Either end of 00 may be the dead one, or the switch that both are on.
  CHECK(pairs_for({first, first}, false, {"00"}) == "01 10 11");
  CHECK(pairs_for({first, first}, true, {"00", "11", "22", "33"}).empty());
  CHECK(pairs_for({first, first}, true, {}, 2) == "00 11");
  CHECK(pairs_for({{0, 0, 9, 9}, first}, false) == "00 10");
  // GPUs on host memory's side of the machine do not lend their NICs.
  CHECK(pairs_for({first, {2, 2, 0, 0}}, true) == "00");
  constexpr std::uint8_t no = detail::forbidden;
  CHECK(pairs_for({{0, no, no, no}, {no, no, 0, no}}, true) == "02");
}

}  // namespace
}  // namespace railio::test
