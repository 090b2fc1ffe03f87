// How channels open, are refused and end, on every backend.
#include <future>

#include "tests/support/channels.h"

namespace railio::test {
namespace {

TEST_CASE("the two sides agree on the lesser geometry", "[channels]") {
  Bed bed;
  const Joined j(bed);
  const Listener modest =
      must(j.acceptor.listen("modest", {.ring_bytes = 8192, .max_message = 3000}));
  const auto [asked, granted] =
      GENERATE(std::pair(ChannelOptions{}, std::pair(8192U, 3000U)),
               std::pair(ChannelOptions{.ring_bytes = 4096}, std::pair(4096U, 2048U)));
  for (const Channel& end : {must(j.peer.channel("modest", Joined::with_patience(asked))),
                             must(modest.accept(patience))}) {
    CHECK((end.ring_bytes() == granted.first && end.max_message() == granted.second));
  }
}

TEST_CASE("bad input to a channel is an error, and the channel goes on", "[channels]") {
  Bed bed;
  const Joined j(bed, {.ring_bytes = 8192, .max_message = 100});
  for (const ChannelOptions& impossible : std::vector<ChannelOptions>{
           {.ring_bytes = 0}, {.ring_bytes = 4095}, {.ring_bytes = (1U << 30U) + 1}}) {
    CHECK_ERROR(invalid_argument, "ring_bytes", j.peer.channel("tokens", impossible));
  }
  for (const ChannelOptions& impossible : std::vector<ChannelOptions>{
           {.max_message = 0}, {.ring_bytes = 4096, .max_message = 2049}, {.max_message = ~0UL}}) {
    CHECK_ERROR(invalid_argument, "max_message", j.peer.channel("tokens", impossible));
  }
  CHECK_ERROR(not_found, "no listener", j.peer.channel("nobody"));
  CHECK_ERROR(invalid_argument, "name", j.peer.channel(""));
  CHECK_ERROR(invalid_argument, "already", j.acceptor.listen("tokens"));
  CHECK_ERROR(invalid_argument, "ring_bytes", j.acceptor.listen("other", {.ring_bytes = 100}));
  CHECK_ERROR(timeout, "tokens", j.listener.accept(Seconds(0)));

  const Bytes too_long(101);
  CHECK_ERROR(invalid_argument, "max_message is 100", j.near.send(too_long));
  CHECK_ERROR(invalid_argument, "max_message is 100", j.near.reserve(101));
  CHECK_ERROR(invalid_argument, "nothing was sent",
              j.near.send_batch(std::array{as_bytes("a"), ByteView(too_long)}));
  REQUIRE_OK(j.near.send(as_bytes("first")));
  Message message = next_message(j.far);
  CHECK(as_text(message.data()) == "first");
  REQUIRE_OK(message.release());
  CHECK_ERROR(invalid_argument, "already", message.release());
  CHECK(message.data().empty());
  REQUIRE_OK(j.near.send(as_bytes("second")));
  CHECK(next_text(j.far) == "second");
  CHECK(j.dialler.stats().channels == 1);
}

TEST_CASE("a listener has a backlog, and its closing ends only what was not accepted",
          "[channels]") {
  Bed bed;
  const Joined j(bed);
  const ChannelOptions small{.ring_bytes = 4096, .timeout = patience};
  const Listener listener = must(j.acceptor.listen("few", {.backlog = 2}));
  const Channel first = must(j.peer.channel("few", small));
  REQUIRE_OK(first.send(as_bytes("early")));
  const Channel second = must(j.peer.channel("few", small));
  CHECK_ERROR(exhausted, "backlog", j.peer.channel("few", small));
  const Channel accepted = must(listener.accept(patience));
  listener.close();
  CHECK_ERROR(closed, "before it accepted", second.recv(patience));
  CHECK_ERROR(closed, "few", listener.accept());
  CHECK_ERROR(not_found, "no listener", j.peer.channel("few"));
  CHECK(next_text(accepted) == "early");
  CHECK_OK(j.acceptor.listen("few"));
}

TEST_CASE("after a half-close the other direction goes on", "[channels]") {
  Bed bed;
  const Joined j(bed);
  REQUIRE_OK(j.near.send(as_bytes("request")));
  j.near.close_send();
  CHECK_ERROR(closed, "sending is closed", j.near.send({}));
  CHECK((next_text(j.far) == "request" && next_text(j.far) == "the end" &&
         next_text(j.far) == "the end"));
  REQUIRE_OK(j.far.send(as_bytes("answer")));
  CHECK_OK(j.far.close());
  CHECK((next_text(j.near) == "answer" && next_text(j.near) == "the end"));
  CHECK_OK(j.near.close());
}

TEST_CASE("closing delivers what was sent, however the sender goes", "[channels]") {
  Bed bed;
  const Options patient{.fence_timeout = patience};
  const Joined j(bed, {}, patient);
  const std::string how = GENERATE("channel", "drop", "peer", "engine", "listening engine");
  CAPTURE(how);
  std::optional<Channel> sender =
      must(j.peer.channel("tokens", {.ring_bytes = 256 << 10, .timeout = patience}));
  Channel receiver = must(j.listener.accept(patience));
  if (how == "listening engine") std::swap(*sender, receiver);
  const Bytes bytes = random_bytes(10'000, 1);
  const std::size_t count = fill(*sender, bytes);
  if (how == "channel") CHECK_OK(sender->close());
  if (how == "drop") sender.reset();
  if (how == "peer") j.peer.close();
  if (how == "engine") j.dialler.close();
  if (how == "listening engine") j.acceptor.close();
  if (sender) {
    CHECK_ERROR(closed, "tokens", sender->send({}));
    CHECK_ERROR(closed, "tokens", sender->recv());
  }
  std::vector<Message> messages;
  while (must(receiver.recv_batch(messages, 100, patience)) > 0) {
  }
  CHECK_ERROR(closed, "the peer has closed", receiver.send({}));
  CHECK_OK(receiver.close());
  j.dialler.close();
  j.acceptor.close();
  REQUIRE(messages.size() == count);
  for (const Message& message : messages) CHECK_SAME(message.data(), bytes);
}

TEST_CASE("closing wakes the callers that wait, on both sides", "[channels]") {
  Bed bed;
  const Joined j(bed, {.ring_bytes = 4096});
  const Bytes bytes(2000);
  const auto in_thread = [](auto call) {
    return std::async(std::launch::async, [call] { return describe(call()); });
  };
  fill(j.near, bytes);
  auto sending = in_thread([&] { return j.near.send(bytes, patience); });
  auto receiving = in_thread([&] { return j.near.recv(patience); });
  auto accepting = in_thread([&] { return j.listener.accept(patience); });
  const bool by_peer = GENERATE(false, true);
  CHECK(sending.wait_for(std::chrono::milliseconds(20)) == std::future_status::timeout);
  std::ignore = (by_peer ? j.far : j.near).close();
  CHECK(sending.get().starts_with("closed: "));
  CHECK(receiving.get().starts_with(by_peer ? "ok" : "closed: "));
  j.acceptor.close();
  CHECK(accepting.get().starts_with("closed: "));
}

TEST_CASE("messages may be released on other threads while the last handles go", "[channels]") {
  Bed bed;
  std::vector<std::future<Status>> releases;
  std::promise<void> go;
  {
    const Joined j(bed, {.ring_bytes = 4096});
    const std::shared_future<void> start = go.get_future();
    for (std::size_t left = fill(j.near, Bytes(1000)); left > 0; --left) {
      releases.push_back(
          std::async(std::launch::async, [start, held = next_message(j.far)]() mutable {
            start.wait();
            return held.release();
          }));
    }
    j.dialler.close();
    j.acceptor.close();
    go.set_value();
  }
  for (auto& release : releases) CHECK_OK(release.get());
}

TEST_CASE("channels that come and go leave nothing behind", "[channels]") {
  Bed bed;
  const std::size_t descriptors = open_descriptors();
  {
    const Joined j(bed);
    for (int i = 0; i < (is_guest() ? 3 : 12); ++i) {
      const Pending<Channel> pending =
          j.peer.channel_async("tokens", {.ring_bytes = 4096, .timeout = patience});
      // Given up while it opens.
      if (i % 3 == 0) continue;
      REQUIRE_OK(must(pending.wait()).send(as_bytes("once")));
    }
    REQUIRE(eventually([&] {
      while (j.listener.accept(Seconds(0))) {
      }
      return j.dialler.stats().channels == 1 && j.acceptor.stats().channels == 1;
    }));
    CHECK((j.near.fileno() >= 0 && j.far.fileno() >= 0 && j.far.send_fileno() >= 0 &&
           j.listener.fileno() >= 0));
    j.dialler.close();
    j.acceptor.close();
    CHECK(open_descriptors() == descriptors);
  }
}

}  // namespace
}  // namespace railio::test
