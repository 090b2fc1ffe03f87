#pragma once

#include <unordered_set>
#include <vector>

#include "control/unique_fd.h"
#include "engine/base/logger.h"
#include "railio/events.h"
#include "railio/options.h"
#include "railio/stats.h"

namespace railio::detail {

/// The events that wait for poll(). Notifications come here from lanes and from the control
/// connection, on the passive side, with no call from the application. Guarded by the engine's
/// lock.
class NotificationManager {
 public:
  NotificationManager(const Options& options, const Logger& log, Stats& counters)
      : options_(options), log_(log), counters_(counters) {}

  Status open();
  /// Refuses notifications from now on.
  void stop() { stopped_ = true; }
  /// Whoever polls the descriptor just now is woken first.
  void close();

  /// A refusal goes back to the sender.
  Status deliver(Notification note);

  /// Room for a Finished is taken at submission, so that it can never be dropped.
  Status reserve(std::uint64_t tag);
  void finished(Finished event);
  /// For an engine that has failed.
  void finish_all(const Error& error);

  void peer_lost(PeerLost event);

  std::vector<Event> take();
  std::size_t unread() const { return events_.size(); }
  int fd();

 private:
  Status check_room(std::size_t bytes) const;
  void push(Event event);

  const Options& options_;
  const Logger& log_;
  Stats& counters_;
  std::vector<Event> events_;
  std::size_t bytes_ = 0;
  /// Of the work that is not final.
  std::unordered_multiset<std::uint64_t> tags_;
  bool stopped_ = false;
  bool warned_ = false;

  control::UniqueFd bell_;
  /// The bell costs two system calls an event, so it rings only for those who asked for it.
  bool bell_wanted_ = false;
};

}  // namespace railio::detail
