#pragma once

#include <array>
#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <type_traits>

#include "engine/base/assert.h"
#include "engine/base/errors.h"
#include "engine/base/time.h"

namespace railio::detail {

using Task = std::function<void()>;
using Condition = std::function<bool()>;

class Monitor;

/// The monitor that this thread holds, if any.
inline thread_local const Monitor* held_monitor = nullptr;

inline void assert_locked() { RAILIO_ASSERT(held_monitor != nullptr); }

/// A value that the engine's lock guards. Each access asserts that the lock is held.
template <class T>
class Guarded {
 public:
  template <class... Args>
  explicit Guarded(Args&&... args) : value_(std::forward<Args>(args)...) {}

  T* operator->() { return assert_locked(), &value_; }
  const T* operator->() const { return assert_locked(), &value_; }
  T& operator*() { return *operator->(); }
  const T& operator*() const { return *operator->(); }
  /// For handing it to a collaborator that will use it under the lock.
  T& unchecked() { return value_; }

 private:
  T value_;
};

/// The threads that wait for a change in one object.
class WaitQueue {
 public:
  /// Wakes those whose condition now holds.
  void notify() {
    if (first_ != nullptr) wake_ready();
  }

 private:
  friend Monitor;
  struct Waiter;
  void wake_ready();

  Waiter* first_ = nullptr;
};

/// The engine's lock, with the work that is queued behind its holder.
///
/// An exception under the lock leaves what it guards half changed, so the monitor then fails for
/// good: it runs no more deferred tasks, and waits last until it is shut down.
class Monitor {
 public:
  /// How the engine's event loop is moved. `run` and `step` are set only with no worker threads.
  struct Driver {
    /// Makes every worker look at its state, from any thread. It must not throw or take the lock.
    Task interrupt = [] {};
    /// The same for the one worker that runs the timers and the control plane.
    Task wake = [] {};
    /// Steps until `stop` is set or the deadline has come.
    std::function<void(const std::atomic<bool>& stop, TimePoint deadline)> run{};
    std::function<bool()> step{};
  };

  /// Before any other thread uses the monitor.
  void set_driver(Driver driver) { driver_ = std::move(driver); }
  void wake() const { driver_.wake(); }

  /// Runs `call` under the lock, then the deferred tasks, and then those for after the unlock.
  template <class Call>
  auto locked(Call&& call) {
    acquire();
    const std::unique_ptr<Monitor, Release> guard(this);
    try {
      return call();
    } catch (...) {
      mark_failed(current_exception_text());
      throw;
    }
  }

  bool is_held() const { return held_monitor == this; }
  /// Queues a task that runs under the lock once its present holder has finished.
  void defer(Task task) { assert_locked(), deferred_.push_back(std::move(task)); }
  /// The same for each of a list, which is left empty.
  void defer_all(std::vector<Task>& tasks) {
    for (Task& task : std::exchange(tasks, {})) defer(std::move(task));
  }
  /// Queues a task that this thread runs when it has released the lock.
  void after_unlock(Task task) { assert_locked(), after_unlock_.push_back(std::move(task)); }

  /// Without the lock: blocks until `ready` holds, and says whether it did in time. `ready` runs
  /// under the lock, and is asked again only when `queue` is notified.
  bool wait(WaitQueue& queue, const Condition& ready, TimePoint deadline);
  /// Without the lock: one round of the event loop, unless another thread runs it.
  bool try_step();
  /// Without the lock: on return nobody runs the event loop, and no wait blocks.
  void shut_down();
  /// Under the lock: the same for waits, without waiting for the event loop.
  void end_waits();

  // From any thread. These allocate nothing.
  void mark_failed(const char* cause) noexcept;
  bool has_failed() const { return failed_.load(std::memory_order_acquire); }
  /// The first that was given, or empty.
  const char* cause() const { return has_cause_ ? cause_.data() : ""; }

 private:
  friend WaitQueue;

  struct Release {
    void operator()(Monitor* held) const { held->release(); }
  };

  void acquire();
  void release() noexcept;
  void resume(WaitQueue::Waiter& waiter) const;
  void hand_over_driving();

  std::mutex mutex_;
  Driver driver_;
  std::vector<Task> deferred_;
  std::vector<Task> after_unlock_;
  std::list<WaitQueue::Waiter*> waiters_;
  bool driven_ = false;
  bool shut_ = false;
  std::condition_variable undriven_;

  std::atomic<bool> failed_ = false;
  std::atomic<bool> cause_taken_ = false;
  std::atomic<bool> has_cause_ = false;
  std::array<char, 256> cause_{};
};

/// Counts work that a closing engine waits for.
class WaitGroup {
 public:
  void add() { assert_locked(), ++count_; }
  void done(std::size_t count = 1) {
    count_ -= count;
    waiters_.notify();
  }
  void wait(Monitor& monitor) {
    monitor.wait(
        waiters_, [this] { return count_ == 0; }, never);
  }

 private:
  std::size_t count_ = 0;
  WaitQueue waiters_;
};

/// An object's state, under the engine's lock. The transitions that exist are listed once, in a
/// function `can_enter(State next, State from)` beside the enum.
template <class State>
class StateMachine {
 public:
  explicit StateMachine(State initial) : state_(initial) {}

  operator State() const { return assert_locked(), state_; }
  void enter(State next) {
    RAILIO_ASSERT(can_enter(next, *this));
    state_ = next;
  }

 private:
  State state_;
};

}  // namespace railio::detail
