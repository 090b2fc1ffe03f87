#include "backends/tcp/links.h"

#include <fmt/core.h>

#include "tests/support/check.h"

namespace railio::test {
namespace {

detail::Subnet subnet(const char* text) { return detail::parse_subnet(text).value(); }

tcp::Links host_with(std::initializer_list<const char*> addresses) {
  tcp::Links links;
  for (const char* address : addresses) {
    const auto index = static_cast<std::uint32_t>(links.interfaces.size() + 1);
    links.interfaces.push_back({index, fmt::format("eth{}", index), true, {subnet(address)}});
  }
  return links;
}

/// Those beside the last resort, which is always there.
std::string paired(const tcp::Links& ours, const tcp::Links& theirs, const char* reached,
                   const char* from = "10.0.0.1") {
  const std::vector<RailPair> pairs = ours.pairs({{}, theirs.describe(), reached, from}, 1);
  CHECK((pairs.at(0).rail == 0 && pairs[0].peer_rail == 0));
  std::string text;
  for (const RailPair& pair : std::span(pairs).subspan(1))
    text += fmt::format("{}{}{} ", pair.rail, pair.same_subnet ? '=' : '>', pair.peer_rail);
  return text;
}

TEST_CASE("interfaces pair with those that they have a route to", "[unit]") {
  tcp::Links ours = host_with({"10.0.0.1/24", "10.1.0.1/31", "fd00::1/64"});
  const tcp::Links theirs =
      host_with({"10.0.0.2/24", "10.1.9.1/31", "fd00::2/64", "192.168.0.2/24"});
  CHECK(paired(ours, theirs, "10.0.0.2") == "1=1 3=3 ");

  SECTION("a rail with a route of its own") {
    ours.routes = {{subnet("10.1.0.0/16"), 2}};
    CHECK(paired(ours, theirs, "10.0.0.2") == "1=1 2>2 3=3 ");
    const ConnectionEnds ends = must(ours.connection_for({2, 2}, {{}, theirs.describe()}));
    CHECK(ends.interface + ' ' + ends.source + ' ' + ends.destination == "eth2 10.1.0.1 10.1.9.1");
  }
  SECTION("the best default route serves only the address that has answered") {
    ours.routes = {{subnet("0.0.0.0/0"), 1, 10, {}, true}, {subnet("0.0.0.0/0"), 2, 20, {}, true}};
    CHECK(paired(ours, theirs, "10.0.0.2") == "1=1 3=3 ");
    CHECK(paired(ours, theirs, "192.168.0.2") == "1=1 1>4 3=3 ");
  }
  SECTION("a peer behind a NAT or a tunnel, or on this host") {
    CHECK(paired(ours, theirs, "10.0.0.2", "100.64.0.1").empty());
    CHECK(paired(ours, theirs, "203.0.113.1").empty());
    CHECK(paired(ours, ours, "10.0.0.1").empty());
  }
  SECTION("a link that is down") {
    ours.interfaces[0].is_running = false;
    CHECK(paired(ours, theirs, "10.0.0.2") == "3=3 ");
    CHECK_ERROR(device, "eth1 is down", ours.connection_for({1, 1}, {{}, theirs.describe()}));
  }
  SECTION("a description that is noise") {
    const PeerRails noise{{}, random_bytes(8192, GENERATE(1U, 2U, 3U)), "10.0.0.2", "10.0.0.1"};
    CHECK(ours.pairs(noise, 1).size() == 1);
    CHECK_ERROR(device, "no route", ours.connection_for({1, 63}, noise));
  }
}

}  // namespace
}  // namespace railio::test
