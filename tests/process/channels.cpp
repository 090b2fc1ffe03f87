// Channels to real processes that are killed and frozen.
#include "tests/support/channels.h"

#include "tests/process/other_process.h"

namespace railio::test {
namespace {

/// The other process sends back what it gets.
struct Echo {
  explicit Echo(Bed& bed)
      : engine(bed.engine(Bed::Role::initiator)),
        listener(must(engine.listen("echo"))),
        other(bed, {"echo", engine.endpoint()}),
        channel(must(listener.accept(patience))) {}

  IOEngine engine;
  Listener listener;
  OtherProcess other;
  Channel channel;
};

TEST_CASE("a frozen receiver stops the sender at the ring, and a dead one is not a closed one",
          "[process]") {
  Bed bed;
  Echo e(bed);
  const Bytes bytes = random_bytes(1016, 1);
  e.other.freeze();
  const std::size_t count = fill(e.channel, bytes);
  CHECK(count == e.channel.ring_bytes() / 1024);
  CHECK_ERROR(timeout, "no credit", e.channel.send(bytes, Seconds(0.05)));
  e.other.thaw();
  for (std::size_t i = 0; i < count; ++i) CHECK_SAME(next_message(e.channel).data(), bytes);

  REQUIRE_OK(e.channel.send(as_bytes("last")));
  REQUIRE(is_readable(e.channel.fileno(), patience));
  e.other.kill();
  CHECK(std::get<PeerLost>(await_events(e.engine, 1).at(0)).name == "other");
  CHECK(next_text(e.channel) == "last");
  CHECK_ERROR(peer_lost, "'other'", e.channel.recv(patience));
  CHECK_ERROR(peer_lost, "'other'", e.channel.send(bytes));
  CHECK_ERROR(peer_lost, "'other'", e.channel.close());
}

TEST_CASE("a forked child cannot use a channel, and does it no harm", "[process]") {
  Bed bed;
  const Echo e(bed);
  REQUIRE_OK(e.channel.send(as_bytes("held")));
  Message held = next_message(e.channel);
  const pid_t child = fork_for_a_while();
  if (child == 0) {
    const bool dead = !e.channel.send(as_bytes("child")) && !e.channel.recv() &&
                      !e.listener.accept() && held.release() && !e.channel.close() &&
                      e.channel.fileno() == -1;
    _exit(dead ? 0 : 1);
  }
  int status = -1;
  REQUIRE((waitpid(child, &status, 0) == child && status == 0));
  REQUIRE_OK(e.channel.send(as_bytes("parent")));
  CHECK(next_text(e.channel) == "parent");
}

}  // namespace
}  // namespace railio::test
