#include "tests/sim/request.h"

#include <algorithm>
#include <cstring>

namespace railio::sim {

Slot::Slot(std::span<std::byte> memory, std::uint64_t offset, std::mt19937_64& random)
    : memory_(memory.subspan(offset, bytes)),
      offset_(offset),
      canary_(static_cast<std::byte>(random())) {
  std::uint64_t word = random();
  for (std::size_t at = 0; at < bytes; at += sizeof word) {
    word = word * 6364136223846793005U + 1442695040888963407U;
    std::memcpy(&memory_[at], &word, sizeof word);
  }
  initial_.assign(memory_.begin(), memory_.end());
}

const Bytes& Slot::take_back() {
  if (is_taken()) return last_seen_;
  last_seen_.assign(memory_.begin(), memory_.end());
  std::ranges::fill(memory_, canary_);
  return last_seen_;
}

bool Slot::canary_stands() const {
  return !is_taken() ||
         (memory_[0] == canary_ && std::memcmp(memory_.data(), &memory_[1], bytes - 1) == 0);
}

// What a failed transfer leaves in its destination's pieces is undefined. All else is not.
void Request::check_side(Part& part, bool remote, bool complete) {
  Slot& slot = remote ? part.remote : part.local;
  const Bytes& found = slot.take_back();
  Bytes wanted = slot.initial();
  if (remote != read) {
    const Bytes& source = (read ? part.remote : part.local).initial();
    for (std::size_t i = 0; i < part.local_pages.size(); ++i) {
      const std::size_t to_at = (read ? part.local_pages : part.remote_pages)[i] * Slot::stride;
      const std::size_t from_at = (read ? part.remote_pages : part.local_pages)[i] * Slot::stride;
      std::memcpy(&wanted[to_at], complete ? &source[from_at] : &found[to_at], part.size);
    }
  }
  expect(std::memcmp(found.data(), wanted.data(), wanted.size()) == 0,
         "wrong bytes in the {} slot of one that {}", remote ? "remote" : "local",
         complete ? "was said to be complete" : "failed");
}

void Request::on_result(Part& part, const std::optional<Error>& error) {
  expect(++part.results == 1, "a second result");
  check_side(part, false, !error);
  if (!error || error->code != ErrorCode::peer_lost) check_side(part, true, !error);
}

void Request::take_remote_back(bool complete) {
  for (Part& part : parts) check_side(part, true, complete);
}

void Request::on_notification(const Notification& notification) {
  expect(++notifications == 1, "a repeated notification");
  expect(as_text(notification.payload) == note, "a notification that was not sent");
  notified_well = !notification.error;
  take_remote_back(notified_well);
}

void Request::on_lease_end() {
  if (!lease) return expect(false, "the end of a lease that it does not have");
  expect(++lease_ends == 1, "its lease ended twice");
  const auto notes = lease->wait();
  if (!notes) return take_remote_back(false);
  expect(std::ranges::none_of(parts, &Part::refused),
         "its lease ended well, with a transfer missing");
  for (const Notification& each : *notes) on_notification(each);
  expect(notified_well, "its lease ended well with no notification");
}

void Request::check_last(bool initiator_lives, bool target_lives) {
  for (const Part& part : parts) {
    expect(part.local.canary_stands(), "local memory changed after its result");
    expect(part.remote.canary_stands(), "remote memory changed after its owner had it back");
    expect(!initiator_lives || !part.transfer || part.results == 1, "{} results", part.results);
  }
  expect(!lease || !target_lives || lease_ends == 1, "its lease did not end");
  const std::optional<Transfer>& last = parts.back().transfer;
  if (!note || !last || !initiator_lives || !target_lives) return;
  const std::optional<Error> error = last->error();
  // A read does not wait to hear of a notification that has left.
  if (error && (error->code == ErrorCode::peer_lost || (read && notified_well))) return;
  expect(notified_well == !error, "its result is '{}', but its notification says otherwise",
         error ? to_string(*error) : "ok");
}

}  // namespace railio::sim
