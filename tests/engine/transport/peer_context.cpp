#include "tests/support/bare_runtime.h"

namespace railio::detail {
namespace {

using namespace test;

/// A peer whose control link takes nothing.
struct BlockedPeer final : PeerContext {
  explicit BlockedPeer(Runtime& runtime) : PeerContext(runtime, {}, "peer") {}

  void connect() { state_.enter(PeerState::connected); }
  void lose(const Error& cause) override {
    state_.enter(PeerState::disconnecting);
    *lost_ = cause;
  }
  bool transmit(const control::Message& /*message*/) override { return false; }
  void advance() override { ++advances; }

  int advances = 0;
};

TEST_CASE("a peer whose backlog is full is lost once its sender has finished", "[unit]") {
  BareRuntime bare;
  const auto peer = std::make_shared<BlockedPeer>(bare.runtime);
  bare([&] {
    peer->connect();
    peer->check_progress();
    peer->send(control::Goodbye{});
    CHECK(peer->state() == PeerState::connected);
  });
  CHECK(peer->advances == 0);
  bare([&] {
    CHECK_THAT(test::describe(peer->lost()),
               ContainsText("the control send backlog exceeded 67108864 bytes"));
    peer->check_progress();
    peer->check_progress();
  });
  CHECK(peer->advances == 1);
}

TEST_CASE("a peer connects again only from a conversation that is over", "[unit]") {
  using enum PeerState;
  for (const PeerState from : {connected, closing, disconnecting, disconnected, closed}) {
    CHECK(can_enter(connected, from) == (from == disconnected));
    CHECK(!can_enter(from, closed));
  }
}

}  // namespace
}  // namespace railio::detail
