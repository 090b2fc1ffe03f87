// What a channel does with messages, on every backend.
#include "tests/support/channels.h"

#include <future>
#include <numeric>

namespace railio::test {
namespace {

/// Message `number` of a stream in which each has its own size and bytes.
Bytes numbered(std::uint64_t number, std::size_t most) {
  return random_bytes(number % 7 == 0 ? most : number * 2654435761U % (most / 4), number);
}

TEST_CASE("a channel says what it is, and carries messages both ways", "[channels]") {
  Bed bed;
  const Joined j(bed);
  CHECK((j.near.backend() == bed.backend() && j.far.backend() == bed.backend()));
  CHECK((j.near.name() == "tokens" && j.near.peer_name() == "target"));
  CHECK((j.far.peer_name() == "initiator" && j.far.peer_id() == j.dialler.id()));
  CHECK((j.far.ring_bytes() == 1 << 20 && j.far.max_message() == 1 << 19));
  CHECK_ERROR(timeout, "no message", j.far.recv(Seconds(0)));
  CHECK_ERROR(timeout, "no message", j.far.recv(Seconds(0.01)));
  for (const char* text : {"one", "", "three"}) REQUIRE_OK(j.near.send(as_bytes(text)));
  REQUIRE_OK(j.far.send(as_bytes("back")));
  for (const char* text : {"one", "", "three"}) CHECK(next_text(j.far) == text);
  CHECK(next_text(j.near) == "back");
  CHECK(j.dialler.stats().channels == 1);
}

TEST_CASE("both sides send at full rate, and release out of order", "[channels]") {
  Bed bed;
  const std::size_t ring_bytes = GENERATE(4096U, 100'001U);
  const Options options{.poll_mode = ring_bytes == 4096 ? PollMode::event : PollMode::polling};
  const Joined j(bed, {.ring_bytes = ring_bytes}, options);
  const std::uint64_t count = is_guest() ? 100 : 400;
  const auto send = [&](const Channel& channel) {
    for (std::uint64_t i = 0; i < count; ++i)
      must(channel.send(numbered(i, ring_bytes / 2), patience));
    channel.close_send();
  };
  const auto receive = [&](const Channel& channel) {
    std::mt19937 random(1);
    std::vector<std::pair<std::uint64_t, Message>> held;
    std::uint64_t intact = 0;
    const auto release_one = [&] {
      std::swap(held[random() % held.size()], held.back());
      const auto& [number, message] = held.back();
      intact += compare(message.data(), numbered(number, ring_bytes / 2)) == "same";
      held.pop_back();
    };
    for (std::uint64_t number = 0; number < count;) {
      auto message = channel.recv(held.empty() ? patience : Seconds(0));
      const bool came = message || held.empty();
      if (came) held.emplace_back(number++, must(std::move(message)).value());
      if (!came || held.size() > 5) release_one();
    }
    while (!held.empty()) release_one();
    return intact;
  };
  auto sending = std::array{std::async(std::launch::async, send, j.near),
                            std::async(std::launch::async, send, j.far)};
  auto received = std::async(std::launch::async, receive, j.near);
  CHECK(receive(j.far) == count);
  CHECK(received.get() == count);
  for (auto& sender : sending) sender.get();
  CHECK((next_text(j.near) == "the end" && next_text(j.far) == "the end"));
}

TEST_CASE("credit is bytes, and only for the released prefix", "[channels]") {
  Bed bed;
  const Joined j(bed, {.ring_bytes = 4096});
  const Bytes small = random_bytes(56, 1);
  const std::size_t count = fill(j.near, small);
  CHECK(count == 4096 / 64);
  CHECK_ERROR(timeout, "no credit", j.near.send(small, Seconds(0)));
  std::vector<Message> held;
  while (held.size() < count) held.push_back(next_message(j.far));

  // Holding every message stops neither the other direction nor its credit.
  for (int i = 0; i < 200; ++i) {
    REQUIRE_OK(j.far.send(small, patience));
    CHECK_SAME(next_message(j.near).data(), small);
  }
  for (Message& message : std::span(held).subspan(1)) REQUIRE_OK(message.release());
  CHECK_ERROR(timeout, "no credit", j.near.send(small, Seconds(0.02)));
  CHECK_SAME(held[0].data(), small);
  REQUIRE_OK(held[0].release());
  REQUIRE_OK(j.near.send(small, patience));
  CHECK(fill(j.near, small) == count - 1);

  // However little it is, it does not stay with the receiver.
  REQUIRE_OK(next_message(j.far).release());
  CHECK_OK(j.near.send(small, patience));
}

TEST_CASE("the longest message passes wherever the ring stands", "[channels]") {
  Bed bed;
  const Joined j(bed, {.ring_bytes = 4096});
  for (std::size_t lead = 0; lead < 2048; lead += is_guest() ? 199 : 53) {
    for (const Bytes& message : {random_bytes(lead, lead), random_bytes(2048, lead)}) {
      REQUIRE_OK(j.near.send(message, patience));
      const Message received = next_message(j.far);
      CHECK_SAME(received.data(), message);
      CHECK(reinterpret_cast<std::uintptr_t>(received.data().data()) % 8 == 0);
    }
  }
}

TEST_CASE("batches are sent as far as there is credit, and received as far as they are there",
          "[channels]") {
  Bed bed;
  const Joined j(bed, {.ring_bytes = 4096});
  const Bytes bytes = random_bytes(400, 1);
  std::vector<ByteView> batch;
  for (std::size_t i = 0; i < 200; ++i) batch.push_back(ByteView(bytes).subspan(i, 24));
  CHECK(j.near.send_batch({}).value() == 0);
  REQUIRE(j.near.send_batch(batch, Seconds(0)).value() == 128);
  CHECK_ERROR(timeout, "no credit", j.near.send_batch(batch, Seconds(0)));
  auto rest = std::async(std::launch::async,
                         [&] { return j.near.send_batch(std::span(batch).subspan(128)); });
  std::vector<Message> messages;
  for (std::size_t seen = 0; seen < batch.size(); messages.clear()) {
    const std::size_t count = must(j.far.recv_batch(messages, 70, patience));
    REQUIRE((count == messages.size() && count > 0 && count <= 70));
    for (const Message& message : messages) CHECK_SAME(message.data(), batch[seen++]);
  }
  CHECK(rest.get().value() == 72);
  j.near.close_send();
  CHECK(j.far.recv_batch(messages, 1, patience).value() == 0);
}

TEST_CASE("a reservation is filled in place, and sends nothing unless it is committed",
          "[channels]") {
  Bed bed;
  const Joined j(bed, {.ring_bytes = 4096});
  for (int lap = 0; lap < 20; ++lap) {
    CHECK(must(j.near.reserve(2000, patience)).data().size() == 2000);
    Reservation room = must(j.near.reserve(1500, patience));
    const Bytes message = random_bytes(700, lap);
    std::ranges::copy(message, room.data().begin());
    CHECK_ERROR(invalid_argument, "1500 bytes were reserved", room.commit(1501));
    REQUIRE_OK(room.commit(message.size()));
    CHECK_ERROR(invalid_argument, "already", room.commit());
    CHECK_SAME(next_message(j.far).data(), message);
  }
  Reservation first = must(j.near.reserve(1, patience));
  CHECK_ERROR(invalid_argument, "has a reservation", j.near.send({}));
  auto second =
      std::async(std::launch::async, [&] { return j.near.send(as_bytes("2"), patience); });
  CHECK(second.wait_for(std::chrono::milliseconds(20)) == std::future_status::timeout);
  first.data()[0] = std::byte{'1'};
  REQUIRE_OK(first.commit());
  CHECK_OK(second.get());
  CHECK((next_text(j.far) == "1" && next_text(j.far) == "2"));
}

TEST_CASE("the byte stream takes writes of any size", "[channels]") {
  Bed bed;
  const Joined j(bed, {.ring_bytes = 16 << 10, .max_message = 3000});
  const Bytes sent = random_bytes(300'000, 1);
  const std::size_t at_once = must(j.near.write(sent, Seconds(0)));
  CHECK((at_once > 0 && at_once <= 16 << 10));
  auto writer = std::async(std::launch::async, [&] {
    must(j.near.send({}, patience));
    const std::size_t written = must(j.near.write(ByteView(sent).subspan(at_once), patience));
    must(j.near.send(as_bytes("last word"), patience));
    j.near.close_send();
    return written;
  });
  Bytes got(sent.size() + 5);
  for (std::size_t done = 0, size = 1; done < got.size(); size = size * 7 % 9001) {
    const auto count =
        j.far.read(std::span(got).subspan(done, std::min(size, got.size() - done)), patience);
    REQUIRE(must(count) > 0);
    done += *count;
  }
  CHECK(writer.get() == sent.size() - at_once);
  CHECK_SAME(ByteView(got).first(sent.size()), sent);
  CHECK(next_text(j.far) == "word");
  CHECK(j.far.read(got, patience).value() == 0);
}

TEST_CASE("threads share a channel, and each message arrives once", "[channels]") {
  Bed bed;
  const Joined j(bed, {.ring_bytes = 4096});
  constexpr std::uint64_t each = 300;
  std::vector<std::future<void>> senders;
  std::vector<std::future<std::vector<std::uint64_t>>> receivers;
  for (std::uint64_t thread = 0; thread < 3; ++thread) {
    senders.push_back(std::async(std::launch::async, [&, thread] {
      std::vector<std::uint64_t> words(1 + thread * 100);
      for (words[0] = thread * each; words[0] < (thread + 1) * each; ++words[0])
        must(j.near.send(std::as_bytes(std::span(words)), patience));
    }));
    receivers.push_back(std::async(std::launch::async, [&] {
      std::vector<std::uint64_t> numbers;
      while (const auto message = must(j.far.recv(patience)))
        numbers.push_back(*reinterpret_cast<const std::uint64_t*>(message->data().data()));
      return numbers;
    }));
  }
  for (auto& sender : senders) sender.get();
  j.near.close_send();
  std::vector<std::uint64_t> all;
  for (auto& receiver : receivers) std::ranges::copy(receiver.get(), std::back_inserter(all));
  std::ranges::sort(all);
  std::vector<std::uint64_t> expected(3 * each);
  std::iota(expected.begin(), expected.end(), 0);
  CHECK(all == expected);
}

TEST_CASE("descriptors are readable just while a call would not wait", "[channels]") {
  Bed bed;
  const Joined j(bed, {.ring_bytes = 4096});
  const int messages = j.far.fileno();
  const int credit = j.near.send_fileno();
  for (int round = 0; round < 3; ++round) {
    CHECK((!is_readable(messages) && is_readable(credit)));
    const std::size_t count = fill(j.near, Bytes(1000));
    CHECK(!is_readable(credit));
    std::vector<Message> held;
    while (held.size() < count) {
      REQUIRE(is_readable(messages, patience));
      held.push_back(must(j.far.recv(Seconds(0))).value());
    }
    held.clear();
    REQUIRE(is_readable(credit, patience));
    REQUIRE_OK(j.near.send(Bytes(1000), Seconds(0)));
    CHECK(next_message(j.far).size() == 1000);
  }
  j.near.close_send();
  CHECK((is_readable(messages, patience) && next_text(j.far, Seconds(0)) == "the end"));

  CHECK(!is_readable(j.listener.fileno()));
  const Channel second = must(j.peer.channel("tokens", {.timeout = patience}));
  REQUIRE(is_readable(j.listener.fileno(), patience));
  REQUIRE_OK(j.listener.accept(Seconds(0)));
  CHECK(!is_readable(j.listener.fileno()));
  REQUIRE_OK(j.far.close());
  j.listener.close();
  CHECK((j.far.fileno() == -1 && j.far.send_fileno() == -1 && j.listener.fileno() == -1));
}

TEST_CASE("a channel works with no workers, driven by its callers", "[channels]") {
  Bed bed;
  const IOEngine engine = bed.engine(Bed::Role::initiator, {.workers = 0});
  const Joined j(engine, engine, {.ring_bytes = 4096});
  for (std::uint64_t i = 0; i < 30; ++i) {
    REQUIRE_OK(j.near.send(numbered(i, 2048), patience));
    std::optional<Message> message;
    REQUIRE(eventually(
        [&] { return (message = j.far.recv(Seconds(0)).value_or(std::nullopt)).has_value(); }));
    CHECK_SAME(message->data(), numbered(i, 2048));
  }
  CHECK_OK(j.near.close());
}

}  // namespace
}  // namespace railio::test
