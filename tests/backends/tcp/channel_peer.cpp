// A peer that says impossible things about a channel loses that channel, and nothing else.
#include "tests/backends/tcp/raw_client.h"
#include "tests/support/channels.h"

namespace railio::test::raw_channels {
namespace {

using namespace control;

/// Speaks for the dialler of channel 1, beside a real one.
struct RawChannel {
  RawChannel()
      : j(bed), control_link(j.acceptor), lane(j.acceptor), conversation(control_link.log_in()) {}

  /// Gives the listener's token.
  RingToken connect_lane() {
    REQUIRE(std::holds_alternative<ChannelOpened>(
        control_link.ask(OpenChannel{1, "tokens", 4096, 100})));
    lane.log_in(conversation);
    REQUIRE(std::holds_alternative<LinkOpened>(lane.ask(OpenLink{1, 1, "tcp", 0, 0, false, {}})));
    return std::get<RingToken>(control_link.receive());
  }

  Channel open() {
    control_link.write(RawClient::framed(connect_lane()));
    return must(j.listener.accept(patience));
  }

  void write_words(const std::vector<std::uint32_t>& words) {
    lane.write(std::as_bytes(std::span(words)));
  }

  /// Why the listener has closed it.
  std::string status() {
    const std::string text = std::get<ChannelClosed>(control_link.receive()).status.text;
    REQUIRE_OK(j.near.send(as_bytes("still here")));
    CHECK(next_text(j.far) == "still here");
    CHECK(std::holds_alternative<ChannelOpened>(
        control_link.ask(OpenChannel{2, "tokens", 4096, 100})));
    return text;
  }

  Bed bed{"tcp"};
  Joined j;
  RawClient control_link;
  RawClient lane;
  std::uint64_t conversation;
};

TEST_CASE("a peer's impossible geometry or token closes that channel", "[tcp]") {
  RawChannel raw;
  SECTION("a request") {
    raw.control_link.write(RawClient::framed(OpenChannel{1, "tokens", 4096, 4096}));
    CHECK_THAT(raw.status(), ContainsText("max_message"));
  }
  SECTION("a token") {
    RingToken token = raw.connect_lane();
    const std::string wrong = GENERATE("geometry", "offset");
    if (wrong == "geometry") token.ring_bytes = 8192;
    if (wrong == "offset") token.arrived = 8;
    raw.control_link.write(RawClient::framed(token));
    CHECK_THAT(raw.status(), ContainsText(wrong));
    CHECK_ERROR(timeout, "", raw.j.listener.accept(Seconds(0)));
  }
}

TEST_CASE("a peer's impossible length, offset or credit closes that channel", "[tcp]") {
  RawChannel raw;
  const Channel channel = raw.open();
  // A piece's header is bytes, credit, heard and flags; a record's is size and position.
  raw.write_words({16, 0, 0, 0, 2, 0, 0x6b6f, 0});
  REQUIRE(next_text(channel) == "ok");
  using Words = std::vector<std::uint32_t>;
  const auto [words, complaint] = GENERATE(
      std::pair(Words{5000, 0, 0, 0}, "past the end"), std::pair(Words{0, 1, 0, 0}, "credit"),
      std::pair(Words{8, 0, 0, 0, 101, 16}, "impossible length"),
      std::pair(Words{8, 0, 0, 0, 0, 0}, "not where"));
  raw.write_words(words);
  CHECK_ERROR(device, complaint, channel.recv(patience));
  CHECK_THAT(raw.status(), ContainsText(complaint));
  CHECK_ERROR(device, complaint, channel.send({}));
}

TEST_CASE("a peer whose messages end where they cannot loses that channel", "[tcp]") {
  RawChannel raw;
  const Channel channel = raw.open();
  raw.write_words({12, 0, 0, 0, 8, 0, 0});
  raw.control_link.write(RawClient::framed(EndChannel{1, GENERATE(12U, 1U << 20U), false, 0}));
  CHECK_ERROR(device, "end", channel.recv(patience));
  CHECK_THAT(raw.status(), ContainsText("end"));
}

TEST_CASE("a channel whose peer stays silent does not open for ever", "[tcp]") {
  Bed bed("tcp");
  const IOEngine target = bed.engine(Bed::Role::target, {.workers = 0});
  const IOEngine initiator = bed.engine(Bed::Role::initiator);
  const railio::Listener listener = must(target.listen("tokens"));
  const Pending<Peer> peer = initiator.connect_async(target.endpoint(), patience);
  REQUIRE(eventually([&] { return !target.step() && peer.done(); }));
  CHECK_ERROR(deadline, "has not answered",
              must(peer.wait()).channel("tokens", {.timeout = Seconds(0.02)}));
}

TEST_CASE("a dialler that stops halfway does not keep its place in the backlog", "[tcp]") {
  Bed bed("tcp");
  const IOEngine engine = bed.engine(Bed::Role::target, {.connect_timeout = Seconds(1)});
  const railio::Listener listener = must(engine.listen("tokens", {.backlog = 1}));
  RawClient raw(engine);
  raw.log_in();
  REQUIRE(std::holds_alternative<ChannelOpened>(raw.ask(OpenChannel{1, "tokens", 4096, 100})));
  CHECK_THAT(std::get<ChannelClosed>(raw.receive()).status.text, ContainsText("did not open"));
  CHECK(std::holds_alternative<ChannelOpened>(raw.ask(OpenChannel{2, "tokens", 4096, 100})));
}

TEST_CASE("the owner checks an atomic too", "[tcp]") {
  Bed bed("tcp");
  std::array<std::uint64_t, 2> words{};
  const IOEngine engine = bed.engine(Bed::Role::target);
  const Region writable = must(engine.register_memory(words));
  const Region readable = must(engine.register_memory(words, {.access = Access::read}));
  RawClient raw(engine);
  raw.log_in();
  const auto answer = [&](std::uint64_t lease, std::uint64_t region, std::uint64_t offset) {
    return std::get<Notified>(raw.ask(RunAtomic{1, lease, region, offset, false, 1, 0}))
        .status.text;
  };
  CHECK_THAT(answer(0, 1, 16), ContainsText("out of range"));
  CHECK_THAT(answer(0, 1, 1), ContainsText("not aligned"));
  CHECK_THAT(answer(0, 2, 0), ContainsText("may not be written"));
  CHECK_THAT(answer(0, 3, 0), ContainsText("no region"));
  CHECK_THAT(answer(7, 1, 0), ContainsText("lease"));
  CHECK(answer(0, 1, 8).empty());
  engine.close();
  CHECK(words == std::array<std::uint64_t, 2>{0, 1});
}

}  // namespace
}  // namespace railio::test::raw_channels
