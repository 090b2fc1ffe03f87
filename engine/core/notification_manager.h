#pragma once

#include <deque>
#include <map>
#include <set>
#include <vector>

#include "control/messages.h"
#include "control/unique_fd.h"
#include "engine/base/logger.h"
#include "railio/events.h"
#include "railio/options.h"
#include "railio/stats.h"

namespace railio::detail {

/// The notification numbers that one sender has used. They come nearly in order, so ranges hold
/// them in a few entries.
class SeenNumbers {
 public:
  /// False if it was there already.
  bool insert(std::uint64_t number);
  std::size_t ranges() const { return ranges_.size(); }

 private:
  /// First to last.
  std::map<std::uint64_t, std::uint64_t> ranges_;
};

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
  void close() { bell_ = control::UniqueFd(); }

  /// Queues a notification, unless its number has been seen. A refusal goes back to the sender.
  Status deliver(const control::Introduction& sender, SeenNumbers& seen, std::uint64_t number,
                 ByteView payload, std::optional<Error> error);

  /// Room for a Finished is taken at submission, so that it can never be dropped.
  Status reserve();
  void finished(Finished event);

  void peer_connected(std::uint64_t id) { lost_.erase(id); }
  /// Reported once, though there may be a connection in each direction.
  void peer_lost(PeerLost event);

  std::vector<Event> take();
  int fd();

 private:
  Status check_room(std::size_t bytes) const;
  void push(Event event);

  const Options& options_;
  const Logger& log_;
  Stats& counters_;
  std::vector<Event> events_;
  std::size_t bytes_ = 0;
  std::size_t reserved_ = 0;
  bool stopped_ = false;
  bool warned_ = false;

  std::set<std::uint64_t> lost_;
  std::deque<std::uint64_t> lost_order_;

  control::UniqueFd bell_;
  /// The bell costs two system calls an event, so it rings only for those who asked for it.
  bool bell_wanted_ = false;
};

}  // namespace railio::detail
