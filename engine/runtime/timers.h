#pragma once

#include <map>

#include "engine/base/time.h"
#include "engine/runtime/monitor.h"

namespace railio::detail {

/// Time, and the ways of letting it pass. Safe from any thread.
class Clock {
 public:
  virtual ~Clock() = default;

  virtual TimePoint now() = 0;
  /// Returns once `fd` is readable or `until` has come, or sooner.
  virtual void sleep(int fd, TimePoint until) = 0;
  /// Yields the core between two rounds of polling.
  virtual void pause() = 0;
};

using TimerId = std::pair<TimePoint, std::uint64_t>;

/// Tasks that run under the engine's lock at set times.
class Timers {
 public:
  /// `wake` is called when next_due() moves closer.
  Timers(Clock& clock, Task wake) : clock_(clock), wake_(std::move(wake)) {}

  TimerId add(TimePoint when, Task task) {
    assert_locked();
    if (when == never) return {};
    const TimerId id(when, ++last_);
    tasks_.emplace(id, std::move(task));
    if (when < next_due()) {
      next_due_.store(when, std::memory_order_relaxed);
      wake_();
    }
    return id;
  }
  TimerId add(Seconds delay, Task task) { return add(later(clock_.now(), delay), std::move(task)); }

  /// Replaces the timer `id`. `when` is a time or a delay.
  void set(TimerId& id, auto when, Task task) {
    cancel(std::exchange(id, add(when, std::move(task))));
  }

  /// Harmless for one that has run. next_due() stays, so that setting and cancelling a deadline for
  /// each transfer wakes nobody.
  void cancel(TimerId id) {
    assert_locked();
    if (id != TimerId()) tasks_.erase(id);
  }
  void clear() { tasks_.clear(); }

  bool run(TimePoint now) {
    bool ran = false;
    for (; !tasks_.empty() && tasks_.begin()->first.first <= now; ran = true)
      tasks_.extract(tasks_.begin()).mapped()();
    next_due_ = tasks_.empty() ? never : tasks_.begin()->first.first;
    return ran;
  }

  /// From any thread.
  TimePoint next_due() const { return next_due_.load(std::memory_order_relaxed); }

 private:
  Clock& clock_;
  const Task wake_;
  std::map<TimerId, Task> tasks_;
  std::uint64_t last_ = 0;
  std::atomic<TimePoint> next_due_ = never;
};

}  // namespace railio::detail
