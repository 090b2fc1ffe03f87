#pragma once

#include <atomic>
#include <unordered_set>

#include "engine/runtime/ready_flag.h"
#include "engine/runtime/runtime.h"
#include "railio/events.h"

namespace railio::detail {

/// The events that wait for poll(). Notifications come here from lanes and from the control
/// connection, on the passive side, with no call from the application.
class NotificationManager {
 public:
  explicit NotificationManager(Runtime& runtime) : runtime_(runtime) {}

  Status open();
  void close() { flag_.close(); }

  /// A refusal goes back to the sender.
  Status deliver(Notification notification);
  /// Room for a Finished is taken at submission, so that it can never be dropped.
  Status reserve(std::uint64_t tag);
  void finished(Finished event);
  /// For an engine that has failed.
  void finish_all(const Error& error);
  void peer_lost(PeerLost event);

  std::vector<Event> take();
  std::size_t unread() const { return events_.size(); }
  /// From any thread, without the lock.
  bool has_unread() const { return has_unread_.load(std::memory_order_relaxed); }
  int fd();

  /// Notified of each event.
  WaitQueue pollers;

 private:
  Status check_room(std::size_t bytes) const;
  void push(Event event);

  Runtime& runtime_;
  std::vector<Event> events_;
  std::atomic<bool> has_unread_ = false;
  std::size_t bytes_ = 0;
  /// The tags of unfinished work.
  std::unordered_multiset<std::uint64_t> tags_;
  bool warned_ = false;
  ReadyFlag flag_;
  /// The descriptor costs two system calls an event, so it is kept only for those who ask for it.
  bool is_fd_wanted_ = false;
};

}  // namespace railio::detail
