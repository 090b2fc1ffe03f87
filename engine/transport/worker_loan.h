#pragma once

#include <atomic>
#include <condition_variable>

#include "engine/base/mutex.h"
#include "engine/runtime/timers.h"

namespace railio::detail {

/// Lends a worker to callers that wait in a tight loop. Handing a small transfer to the worker's
/// thread and back takes longer than the transfer, so the callers run the worker's rounds while its
/// thread sleeps. That sleep is short, so nothing has to end it for the work to go on.
class WorkerLoan {
 public:
  /// A loop is tight if no call or round in it comes later than this after the one before.
  static constexpr Duration longest_gap = std::chrono::microseconds(50);
  /// How long a loop must have been tight. A shorter burst would leave its peers unserved after it.
  static constexpr Duration shortest_loop = std::chrono::microseconds(500);
  /// How often the worker's thread looks whether the loop has ended.
  static constexpr Duration check_interval = std::chrono::microseconds(200);

  // For callers, from any thread.

  bool is_lent() const { return is_lent_; }
  TimePoint last_call() const { return last_call_.load(std::memory_order_relaxed); }
  /// At each start and end of a wait. True if the worker's thread is now to be interrupted.
  bool note_wait(TimePoint now);
  /// Calls `round` with the worker to itself, if that is lent and free. Says whether it did.
  template <class Round>
  bool try_round(TimePoint now, Round round) {
    if (!is_lent_ || is_in_round_.exchange(true)) return false;
    const bool runs = is_lent_;
    if (runs) {
      // Rounds this long are bulk work, which a caller should not have to do.
      if (time_since_last_call(now) > check_interval) end();
      round();
    }
    is_in_round_.store(false, std::memory_order_release);
    return runs;
  }
  /// Gives the worker back to its thread.
  void end();

  // For the worker's thread.

  /// Set when it should stop running the worker, and call lend().
  std::atomic<bool> is_wanted = false;
  /// Returns when it has the worker again.
  void lend(Clock& clock);

 private:
  /// It makes `now` the last call.
  Duration time_since_last_call(TimePoint now);

  std::atomic<bool> is_lent_ = false;
  std::atomic<bool> is_in_round_ = false;
  std::atomic<TimePoint> last_call_{};
  std::atomic<TimePoint> loop_start_{};
  Mutex mutex_;
  std::condition_variable_any ended_;
};

}  // namespace railio::detail
