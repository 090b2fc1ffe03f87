// Endpoints, descriptors and the wire, as docs/wire-protocol.md has them.
#include <fmt/core.h>

#include "backends/rdma/queue_pair.h"
#include "control/address.h"
#include "control/handshake.h"
#include "engine/plan/planner.h"
#include "engine/plan/slice.h"
#include "engine/transport/lane_header.h"
#include "tests/support/check.h"

namespace railio::test::formats {
namespace {

using namespace control;

std::string hex(ByteView bytes) {
  std::string text;
  for (const std::byte byte : bytes) text += fmt::format("{:02x}", static_cast<unsigned>(byte));
  return text;
}

Bytes unhex(const std::string& text) {
  Bytes bytes;
  for (std::size_t i = 0; i < text.size(); i += 2) {
    bytes.push_back(static_cast<std::byte>(std::stoul(text.substr(i, 2), nullptr, 16)));
  }
  return bytes;
}

std::string encoded(const control::Message& message) {
  Bytes bytes;
  encode(message, bytes);
  return hex(bytes);
}

const std::string key = "000102030405060708090a0b0c0d0e0f";

TEST_CASE("endpoints of every form are read", "[unit]") {
  const std::string text = "railio1://[fe80::1%eth0]:7000/00000000000000ab/" + key;
  const Endpoint endpoint = parse_endpoint(" " + text + "\r\n").value();
  CHECK((endpoint.address == Address{"fe80::1%eth0", 7000} && endpoint.incarnation == 0xab &&
         endpoint.key == key));
  CHECK(to_string(endpoint) == text);
  CHECK(parse_endpoint("railio1://node-3.example:1/00000000000000ab").value().key.empty());
  CHECK(parse_endpoint("[::1]:80").value().address == Address{"::1", 80});
  CHECK(parse_endpoint("localhost:65535").value().incarnation == 0);
  CHECK(parse_endpoint("railio2://h:1/whatever").error().reason == Reason::unsupported);
  for (const std::string& bad : std::vector<std::string>{
           "", "h", "h:", ":1", "h:0", "h:65536", "h:-1", "::1", "[::1]80", "http://h:1", "://",
           "railio://h:1", "railio1://h:1", "railio1://h:1/ab", text + "/x", text.substr(9)}) {
    INFO(bad);
    const auto parsed = parse_endpoint(bad);
    REQUIRE(!parsed);
    CHECK((parsed.error().reason == Reason::bad_address && !has(parsed.error().text, key)));
  }
}

TEST_CASE("version 1 of a descriptor is read", "[unit]") {
  const Bytes stored = unhex(
      "52494f440102010000000000007261696c696f313a2f2f683a392f30303030303030303030303030306162df9ba4"
      "a2");
  const Descriptor descriptor = parse_descriptor(stored).value();
  CHECK((descriptor.region == 258 &&
         to_string(descriptor.endpoint) == "railio1://h:9/00000000000000ab"));
  CHECK(hex(encode(descriptor)) == hex(stored));
  Bytes newer = stored;
  newer[4] = std::byte{2};
  CHECK(parse_descriptor(newer).error().reason == Reason::unsupported);
}

TEST_CASE("each control message is written and read", "[unit]") {
  const Bytes b = {std::byte{9}};
  const Introduction who{"n", 2, 3, true, {{"t", b, "u", {"r"}}}, {"f"}, 5, 6, {"h"}, true};
  const std::vector<std::pair<control::Message, std::string>> messages = {
      {Hello{"railio", 1, 2, 3, b}, "920095a67261696c696f010203c40109"},
      {Challenge{1, b}, "92019201c40109"},
      {Proof{b, who, 4, {b}},
       "920294c401099aa16e0203c39195a174c40109a17591a172c40091a166050691a168c30491c40109"},
      {Welcome{b, who, 4},
       "920393c401099aa16e0203c39195a174c40109a17591a172c40091a166050691a168c304"},
      {Refusal{2, "x"}, "92049202a178"},
      {Goodbye{}, "920590"},
      {FindRegions{1, 2, "x"}, "9206930102a178"},
      {RegionList{1,
                  {2, "x"},
                  {{3,
                    "n",
                    4,
                    1,
                    0,
                    b,
                    {{{9, "u"}, {1, {{5, 6, 7, {8}}}}, {9}, {1, 2, {1, {{3, 4, 5, {}}}}, {}, "x"}}},
                    true,
                    2,
                    true,
                    false,
                    "f",
                    5}}},
       "920793019202a178919d03a16e040100c4010991959209a175920191940506079108c40109"
       "9501029201919403040590920090a178c2c302c3c2a16605"},
      {RegionClosed{1}, "92089101"},
      {RegionReleased{1}, "92099101"},
      {OpenLane{{1, 2}, "t", 3, 4, 5, b, 2}, "920a97920102a174030405c4010902"},
      {LaneOpened{{1, 2}, {}, b}, "920b939201029200a0c40109"},
      {CloseLane{{1, 2}}, "920c91920102"},
      {LaneClosed{{1, 2}, {3, "x"}}, "920d929201029203a178"},
      {Notify{1, 2, 3, {}, b, 4}, "920e960102039200a0c4010904"},
      {Notified{1, {}, 2}, "920f94019200a002c2"},
      {Inquire{1, 2}, "9210920102"},
      {Heartbeat{1, true}, "92119201c3"},
      {Resume{1}, "92129101"},
      {ClaimLease{1}, "92139101"},
      {LeaseClaimed{1, true, b}, "92149301c3c40109"},
      {LeaseEnded{1}, "92159101"},
      {LeaseReleased{1}, "92169101"},
      {FailLease{1, {2, "x"}}, "921792019202a178"},
      {RenewLeases{1, {2}, 3}, "92189301910203"},
      {RailsChanged{{{"t", b, "", {"r"}, {9}}}, {"h"}}, "9219929195a174c40109a091a172c4010991a168"},
      {AskKeys{1, "t", 2}, "922f9301a17402"},
      {KeysChanged{1, {}}, "9230920190"},
      {OpenControlLane{1, "t", 2, 3, b}, "92319501a1740203c40109"},
      {ControlLaneOpened{1, b}, "92329201c40109"},
      {ControlLaneClosed{1}, "92339101"},
      {RunAtomic{1, 2, 3, 4, true, 5, 6}, "921a9701020304c30506"},
      {OpenChannel{1, "x", 2, 3, 4}, "921b9501a178020304"},
      {ChannelOpened{1, 2, 3}, "921c93010203"},
      {OpenLink{1, 2, "t", 3, 4, true, b}, "921d970102a1740304c3c40109"},
      {LinkOpened{1, 2, b}, "921e930102c40109"},
      {RingToken{1, 2, 4, 5, {6, 7, 8, {9}}, 10}, "921f96010204059406070891090a"},
      {LinkClosed{1, 2, {3, "x"}}, "92209301029203a178"},
      {EndChannel{1, 2, true, 3}, "9221940102c303"},
      {ChannelClosed{1, {2, "x"}, 3}, "922293019202a17803"},
      {MapRegions{1, {2}, {3}}, "9223930191029103"},
      {RegionsMapped{1, {2, "x"}}, "922492019202a178"},
      {AskShares{1, 2, 3, "t", b}, "922595010203a174c40109"},
      {Shares{1, {}, "t", 2, 3, 4, {{5, b}}}, "922697019200a0a174020304919205c40109"},
      {Unmap{1}, "92279101"},
      {Unmapped{1}, "92289101"},
      {Begin{1, {2}}, "922992019102"},
      {Begun{{2}, true}, "922a929102c3"},
      {LeaseStands{1}, "922b9101"},
      {Draining{}, "922c90"},
      {Drained{}, "922d90"},
      {Served{"t", 1, 2, 3}, "922e94a174010203"}};
  REQUIRE(messages.size() == std::variant_size_v<control::Message>);
  for (const auto& [message, wire] : messages) {
    CHECK(encoded(message) == wire);
    CHECK(encoded(decode(unhex(wire)).value()) == wire);
    for (std::size_t length = 0; length < wire.size(); length += 2) {
      if (decode(unhex(wire.substr(0, length)))) FAIL("a cut message was accepted: " << wire);
    }
  }
}

TEST_CASE("a message may gain or lack fields at its end, and nothing else", "[unit]") {
  CHECK(std::get<RegionClosed>(decode(unhex("92089205a178")).value()).region == 5);
  CHECK(std::get<FindRegions>(decode(unhex("92069105")).value()).name.empty());
  for (const char* bad : {"927f90", "920891a178", "920891ff", "920491cd0100", "9205900000",
                          "9207ddffffffff", "920791919191919191919191919191919191919191919190"}) {
    INFO(bad);
    CHECK(!decode(unhex(bad)));
  }
}

TEST_CASE("a frame's header and layout, and of a queue pair's address", "[unit]") {
  using namespace detail;
  CHECK(hex(LaneHeader{LaneHeader::Kind::marker, 1, 2, 3, 4, 5, 6, 7, 8, 9}.bytes()) ==
        "05010200"
        "03000000"
        "04000000"
        "05000000"
        "0600000000000000"
        "0700000000000000"
        "0800000000000000"
        "0900000000000000");
  const std::array pair = {PairBounds{{1 << 20, 1 << 20}, {}, 0}};
  const Plan plan = must(plan_pages(pair, {{0, 1}, 300}, {{200, 3}, 300, 7, 20}, 10, 4, {}));
  Slice slice;
  slice.assign(plan, {6, 80}, remote_side);
  Bytes wire;
  slice.encode(wire);
  CHECK(hex(wire) ==
        "060201"
        "c80103"
        "0007ac020a"
        "000201"
        "0414");
  CHECK(hex(rdma::QpAddress{1, 1, 0, 5, 2, 3, 4, 5, 6, 7, {0xfe}, 8, 9, 10, 11, 12}.encode()) ==
        "01010005"
        "02000300"
        "04000000"
        "05000000"
        "06000000"
        "07000000"
        "fe" +
            std::string(30, '0') +
            "0800000000000000"
            "09000000"
            "0a000000"
            "0b000000"
            "0c000000");
}

TEST_CASE("each end of a handshake proves the key, and a proof serves once", "[unit]") {
  const Random ones = [] { return std::uint64_t{0x0101010101010101}; };
  const Introduction self{"listener", 7, 4096, true, {}};
  const auto step = [](Handshake& end, const control::Message& message) {
    return end.receive(message).value().value();
  };
  Handshake dialler = Handshake::dialler({key}, {"dialler", 8, 4096, true, {}}, 7, 0, ones);
  Handshake listener = Handshake::listener({key}, self, 5, ones);
  const control::Message proof = step(dialler, step(listener, dialler.hello()));
  CHECK(hex(std::get<Proof>(proof).mac) ==
        "5eb4dcca3c39d181f7d93c5b44cdd1f705413ec915c2c29cdf2c2e2ce0d544c6");

  SECTION("both hold it") {
    CHECK(!dialler.receive(step(listener, proof)).value());
    CHECK(listener.party().value_or(PeerIdentity()).introduction.name == "dialler");
    CHECK(dialler.party().value_or(PeerIdentity()).connection == 5);
  }
  SECTION("a listener that echoes the dialler's proof") {
    CHECK(dialler.receive(Welcome{std::get<Proof>(proof).mac, self, 5}).error().reason ==
          Reason::denied);
  }
  SECTION("a proof played again") {
    Handshake later = Handshake::listener({key}, self, 6, system_random());
    step(later, dialler.hello());
    CHECK(later.receive(proof).error().reason == Reason::denied);
  }
  SECTION("a message out of turn") {
    CHECK(Handshake::listener({key}, self, 6, ones).receive(proof).error().reason ==
          Reason::malformed);
  }
  SECTION("a dialler of version 1") {
    Hello hello = dialler.hello();
    hello.oldest = hello.newest = 1;
    const Fault refusal = Handshake::listener({key}, self, 6, ones).receive(hello).error();
    CHECK(refusal.reason == Reason::unsupported);
    CHECK_THAT(refusal.text, ContainsText("version 1, and the listener version 3"));
  }
  SECTION("a feature is passed over, unless it is required") {
    Proof newer = std::get<Proof>(proof);
    newer.dialler.features = 0x30;
    newer.dialler.required_features = GENERATE(0U, 0x10U);
    CHECK(listener.receive(newer).has_value() == (newer.dialler.required_features == 0));
  }
  SECTION("a newer dialler") {
    Hello hello = dialler.hello();
    hello.newest = 9;
    Handshake fresh = Handshake::listener({key}, self, 6, ones);
    CHECK(std::get<Challenge>(step(fresh, hello)).version == protocol_version);
    hello.oldest = 8;
    CHECK(Handshake::listener({key}, self, 6, ones).receive(hello).error().reason ==
          Reason::unsupported);
  }
}

}  // namespace
}  // namespace railio::test::formats
