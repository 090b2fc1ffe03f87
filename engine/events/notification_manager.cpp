#include "engine/events/notification_manager.h"

namespace railio::detail {
namespace {

constexpr std::size_t max_unread_bytes = 64 << 20;

}  // namespace

Status NotificationManager::open() {
  if (flag_.open() >= 0) return {};
  return fail(ErrorCode::exhausted, "cannot make an eventfd; check the limit on open files");
}

Status NotificationManager::deliver(Notification notification) {
  const std::size_t bytes =
      notification.payload.size() + (notification.error ? notification.error->message.size() : 0);
  Status room = check_room(bytes);
  if (!*runtime_.options.notifications)
    room = fail(ErrorCode::unsupported, "notifications are off");
  if (!runtime_.is_open()) room = fail(ErrorCode::closed, "the engine is closing");
  if (!room) {
    ++runtime_.counters->notifications_refused;
    if (runtime_.is_open() && !std::exchange(warned_, true)) {
      runtime_.log(LogLevel::warning, "refusing notifications from '{}': {}", notification.sender,
                   room.error().message);
    }
    return fail(about("the notification was refused", room.error()));
  }
  ++runtime_.counters->notifications_received;
  bytes_ += bytes;
  push(std::move(notification));
  return {};
}

Status NotificationManager::check_room(std::size_t bytes) const {
  const std::size_t count = events_.size() + tags_.size();
  if (count < *runtime_.options.max_events && bytes_ + bytes <= max_unread_bytes) return {};
  return fail(ErrorCode::exhausted,
              "{} events of {} bytes in all are unread, or due from tags; call poll(), or raise "
              "max_events",
              count, bytes_);
}

Status NotificationManager::reserve(std::uint64_t tag) {
  return check_room(0).map([&] { tags_.insert(tag); });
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
  if (!runtime_.is_open()) return;
  ++runtime_.counters->peers_lost;
  // A loss cannot be refused, so a full queue keeps room for every present peer.
  if (events_.size() < *runtime_.options.max_events + 2 * *runtime_.options.max_peers)
    return push(std::move(event));
  runtime_.log(LogLevel::error, "no room to report the loss of '{}'; call poll()", event.name);
}

void NotificationManager::push(Event event) {
  events_.push_back(std::move(event));
  has_unread_.store(true, std::memory_order_relaxed);
  flag_.set(is_fd_wanted_);
  pollers.notify();
}

std::vector<Event> NotificationManager::take() {
  if (events_.empty()) return {};
  flag_.set(false);
  has_unread_.store(false, std::memory_order_relaxed);
  bytes_ = 0;
  warned_ = false;
  return std::exchange(events_, {});
}

int NotificationManager::fd() {
  is_fd_wanted_ = true;
  flag_.set(!events_.empty());
  return flag_.open();
}

}  // namespace railio::detail
