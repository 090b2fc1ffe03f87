#include "engine/core/notification_manager.h"

#include <sys/eventfd.h>

#include "control/poller.h"
#include "engine/core/wire.h"

namespace railio::detail {
namespace {

constexpr std::size_t most_unread_bytes = 64 << 20;

}  // namespace

Status NotificationManager::open() {
  auto bell = control::make_eventfd().map_error(to_error);
  RAILIO_TRY(bell);
  bell_ = std::move(*bell);
  return {};
}

Status NotificationManager::deliver(Notification note) {
  const std::size_t bytes = note.payload.size() + (note.error ? note.error->message.size() : 0);
  Status room = check_room(bytes);
  if (!*options_.notifications) room = fail(ErrorCode::unsupported, "notifications are off");
  if (stopped_) room = fail(ErrorCode::closed, "the engine is closing");
  if (!room) {
    ++counters_.notifications_refused;
    if (!stopped_ && !std::exchange(warned_, true)) {
      log_(LogLevel::warning, "refusing notifications from '{}': {}", note.sender,
           room.error().message);
    }
    return fail(about("the notification was refused", room.error()));
  }
  ++counters_.notifications_received;
  bytes_ += bytes;
  push(std::move(note));
  return {};
}

Status NotificationManager::check_room(std::size_t bytes) const {
  if (events_.size() + tags_.size() < *options_.max_events && bytes_ + bytes <= most_unread_bytes) {
    return {};
  }
  return fail(ErrorCode::exhausted,
              "{} events of {} bytes in all are unread, or due from tags; call poll(), or raise "
              "max_events",
              events_.size() + tags_.size(), bytes_);
}

Status NotificationManager::reserve(std::uint64_t tag) {
  RAILIO_TRY(check_room(0));
  tags_.insert(tag);
  return {};
}

void NotificationManager::finished(Finished event) {
  const std::uint64_t tag = event.tag;
  push(std::move(event));
  tags_.erase(tags_.find(tag));
}

void NotificationManager::finish_all(const Error& error) {
  while (!tags_.empty()) finished({*tags_.begin(), error});
}

void NotificationManager::peer_lost(PeerLost event) {
  if (stopped_) return;
  ++counters_.peers_lost;
  // Nobody can be refused here, so a full queue has room left for every present peer.
  if (events_.size() < *options_.max_events + 2 * *options_.max_peers) {
    push(std::move(event));
  } else {
    log_(LogLevel::error, "no room to report the loss of '{}'; call poll()", event.name);
  }
}

void NotificationManager::push(Event event) {
  if (events_.empty() && bell_wanted_) eventfd_write(bell_.get(), 1);
  events_.push_back(std::move(event));
}

std::vector<Event> NotificationManager::take() {
  eventfd_t rings = 0;
  if (events_.empty()) return {};
  if (bell_wanted_) eventfd_read(bell_.get(), &rings);
  bytes_ = 0;
  warned_ = false;
  return std::exchange(events_, {});
}

void NotificationManager::close() {
  if (bell_) eventfd_write(bell_.get(), 1);
  bell_ = control::UniqueFd();
}

int NotificationManager::fd() {
  if (!std::exchange(bell_wanted_, true) && !events_.empty()) eventfd_write(bell_.get(), 1);
  return bell_.get();
}

}  // namespace railio::detail
