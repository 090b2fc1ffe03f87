// Done means visible; a notification comes after that, once, and always.
#include <set>

#include "tests/support/bed.h"

namespace railio::test {
namespace {

Notification await_note(const IOEngine& engine) {
  std::vector<Event> events = await_events(engine, 1);
  REQUIRE(events.size() == 1);
  return std::get<Notification>(events.front());
}

TEST_CASE("a notification finds its bytes in place", "[conformance]") {
  Bed bed;
  Pairing p(bed, {.bytes = 1'500'000});
  std::uint64_t seed = 100;
  // Lengths that ride on a lane and that do not, after one chunk and after many.
  for (const std::size_t length : {0UL, 9UL, 208UL, 209UL, 4097UL, limits::notification_bytes}) {
    for (const std::uint64_t size : {40, 1'500'000}) {
      CAPTURE(length, size);
      const Bytes payload = random_bytes(length, ++seed);
      const Bytes sent = random_bytes(size, ++seed);
      p.local[0].write(sent);
      const auto transfer = p.session.write(0, 0, size, {.notify = payload});
      const Notification note = await_note(p.target);
      CHECK_SAME(ByteView(p.remote[0].read()).first(size), sent);
      CHECK_SAME(note.payload, payload);
      CHECK((note.sender == "initiator" && note.sender_id == p.initiator.id() && !note.error));
      REQUIRE_OK(finish(transfer));
    }
  }
  CHECK(p.target.poll().empty());
}

TEST_CASE("a read notifies only when the owner may reuse its memory", "[conformance]") {
  Bed bed;
  const std::uint64_t size = GENERATE(100, 1'500'000);
  Pairing p(bed, {.bytes = size});
  const auto transfer = p.session.read(0, 0, size, {.notify = as_bytes("taken")});
  CHECK(as_text(await_note(p.target).payload) == "taken");
  p.remote[0].write(Bytes(size));
  REQUIRE_OK(finish(transfer));
  CHECK_SAME(p.local[0].read(), p.remote_model[0]);
}

TEST_CASE("an empty batch notifies, and so does a notification alone", "[conformance]") {
  Bed bed;
  const Pairing p(bed, {.bytes = 64});
  REQUIRE_OK(finish(p.session.batch_write({}, {}, {}, {}, {.notify = as_bytes("empty")})));
  CHECK(as_text(await_note(p.target).payload) == "empty");
  REQUIRE_OK(finish(p.session.read(64, 64, 0, {.notify = as_bytes("zero")})));
  CHECK(as_text(await_note(p.target).payload) == "zero");
  REQUIRE_OK(finish(p.peer.notify(as_bytes("alone"))));
  CHECK(as_text(await_note(p.target).payload) == "alone");
  REQUIRE_OK(finish(p.peer.notify({}, {}, Error{ErrorCode::cancelled, "the user left"})));
  CHECK_ERROR(cancelled, "the user left", await_note(p.target).error);
  REQUIRE_OK(finish(p.peer.notify({}, {}, Error{ErrorCode::timeout, "I gave up"})));
  CHECK_ERROR(deadline, "I gave up", await_note(p.target).error);
  REQUIRE_OK(finish(p.session.write(0, 0, 0)));
  CHECK(p.target.poll().empty());
  CHECK(p.difference() == "same");
}

TEST_CASE("many notifications at once each arrive once and intact", "[conformance]") {
  constexpr std::size_t count = 1500;
  Bed bed;
  const Pairing p(bed, {.bytes = count});
  std::vector<Transfer> transfers;
  std::multiset<std::string> sent;
  for (std::size_t i = 0; i < count; ++i) {
    const std::string& payload = *sent.insert(std::to_string(i) + std::string(i % 300, '.'));
    transfers.push_back(
        must(p.session.write(i, i, 1, {.notify = as_bytes(payload), .deadline = forever})));
  }
  REQUIRE_OK(wait_all(transfers, patience));
  std::multiset<std::string> received;
  for (const Event& event : p.target.poll())
    received.emplace(as_text(std::get<Notification>(event).payload));
  CHECK((received == sent));
}

TEST_CASE("a full event queue refuses the sender, and drops nothing in silence", "[conformance]") {
  Bed bed;
  const Pairing p(bed, {.bytes = 64, .target = {.max_events = 2}});
  const How how{.notify = as_bytes("x")};
  REQUIRE_OK(finish(p.session.write(0, 0, 8, how)));
  REQUIRE_OK(finish(p.peer.notify()));
  CHECK_ERROR(exhausted, "max_events", finish(p.session.write(0, 0, 8, how)));
  CHECK_ERROR(exhausted, "max_events", finish(p.peer.notify()));
  CHECK(p.target.poll().size() == 2);
  REQUIRE_OK(finish(p.session.write(0, 0, 8, how)));
  // Behind any report of the refusals.
  REQUIRE_OK(finish(p.peer.notify()));
  CHECK(p.target.poll().size() == 2);
  CHECK(p.target.stats().notifications_refused == 2);
}

TEST_CASE("with notifications off, transfers work and notify is refused", "[conformance]") {
  Bed bed;
  const bool ours = GENERATE(true, false);
  Pairing p(
      bed,
      {.bytes = 300'000, .initiator = {.notifications = !ours}, .target = {.notifications = ours}});
  CHECK_ERROR(unsupported, "notifications is off",
              p.session.write(0, 0, 8, {.notify = ByteView()}));
  CHECK_ERROR(unsupported, ours ? "this engine" : "'target'", p.peer.notify());
  REQUIRE_OK(finish(p.session.write(8, 8, 299'000)));
  p.model(false, 0, 8, 8, 299'000);
  CHECK(p.difference() == "same");
}

TEST_CASE("a tag reports the end through poll, and the descriptor shows it", "[conformance]") {
  Bed bed;
  const Pairing p(bed, {.bytes = 64, .initiator = {.max_events = 1}});
  const int fd = p.initiator.fileno();
  CHECK(!is_readable(fd));
  // The handle is dropped at once.
  REQUIRE_OK(p.session.write(0, 0, 64, {.tag = 42}));
  CHECK_ERROR(exhausted, "max_events", p.session.write(0, 0, 64, {.tag = 43}));
  REQUIRE(eventually([&] { return is_readable(fd); }));
  const std::vector<Event> events = p.initiator.poll();
  REQUIRE(events.size() == 1);
  CHECK(std::get<Finished>(events[0]).tag == 42);
  CHECK_OK(std::get<Finished>(events[0]).error);
  CHECK(!is_readable(fd));
  CHECK_SAME(p.remote[0].read(), p.local_model[0]);
}

TEST_CASE("a transfer that is stopped notifies with its error", "[conformance]") {
  Bed bed;
  // With no workers, nothing moves until the wait.
  const Pairing p(bed, {.initiator = {.workers = 0}});
  const bool cancel = GENERATE(true, false);
  const Transfer transfer = must(p.session.write(
      0, 0, 1 << 20,
      {.notify = as_bytes("late"), .deadline = cancel ? forever : Seconds(1e-9), .tag = 1}));
  if (cancel) transfer.cancel();
  const std::string outcome = describe(transfer.wait(patience));
  CHECK(outcome.starts_with(cancel ? "cancelled: " : "deadline: "));
  CHECK(describe(transfer.error()) == outcome);
  CHECK(describe(std::get<Finished>(await_events(p.initiator, 1).at(0)).error) == outcome);
  const Notification note = await_note(p.target);
  CHECK(as_text(note.payload) == "late");
  CHECK(describe(note.error) == outcome);
  CHECK(p.difference() == "same");
}

}  // namespace
}  // namespace railio::test
