#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <exception>
#include <functional>
#include <list>
#include <mutex>
#include <utility>
#include <vector>

#include "engine/base/time.h"

namespace railio::detail {

using Condition = std::function<bool()>;

/// The engine's lock, and all that waits for a change in what it guards. Conditions are looked at
/// each time the lock is released, so no code has to remember whom to tell.
///
/// An exception under the lock leaves what it guards half changed, so the monitor then fails for
/// good: it runs no more actions, and looks at no conditions until it is shut down.
class Monitor {
 public:
  class [[nodiscard]] Lock {
   public:
    explicit Lock(Monitor& monitor) : monitor_(monitor), lock_(monitor.mutex_) {}
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock() { monitor_.release(std::uncaught_exceptions() > exceptions_); }

   private:
    Monitor& monitor_;
    std::lock_guard<std::mutex> lock_;
    const int exceptions_ = std::uncaught_exceptions();
  };

  /// For an engine with no workers: how a waiting caller moves it.
  struct Driver {
    /// Steps until `stop` is set or the deadline has come.
    std::function<void(const std::atomic<bool>& stop, TimePoint deadline)> run;
    /// Makes run() look at `stop`.
    std::function<void()> interrupt;
  };

  /// `failed` is called once, from any thread, and must not throw or take the lock.
  explicit Monitor(std::function<void()> failed = [] {}) : on_failure_(std::move(failed)) {}

  /// Before any other thread uses the monitor.
  void set_driver(Driver driver) { driver_ = std::move(driver); }

  /// With the lock: runs `action` under the lock, as soon as `condition` holds.
  void when(Condition condition, std::function<void()> action);
  /// With the lock: runs `action` before the lock is let go, when the caller has finished.
  void soon(std::function<void()> action) {
    when([] { return true; }, std::move(action));
  }

  /// Without the lock: waits until `condition` holds, and says whether it did in time.
  bool wait(const Condition& condition, TimePoint deadline);

  /// Without the lock: runs `round` unless another caller is driving. Gives its answer, or false.
  bool try_drive(const std::function<bool()>& round);

  /// Without the lock: on return nobody drives, now or later, and no wait blocks.
  void shut_down();
  /// With the lock: the same for waits, without waiting for whoever drives.
  void end_waits() { shut_ = true; }

  // With or without the lock. These allocate nothing.
  void fail(const char* cause) noexcept;
  bool has_failed() const { return failed_.load(std::memory_order_acquire); }
  /// The first that was given, or empty.
  const char* cause() const { return has_cause_ ? cause_.data() : ""; }

 private:
  struct Waiter {
    const Condition* condition = nullptr;
    std::condition_variable woken{};
    std::atomic<bool> stop = false;
    bool driving = false;
  };

  struct Trigger {
    Condition condition;
    std::function<void()> action;
  };

  void release(bool is_unwinding) noexcept;
  void review();
  void end_driving();

  std::mutex mutex_;
  Driver driver_;
  std::list<Trigger> triggers_;
  std::vector<Waiter*> waiters_;
  bool driven_ = false;
  bool shut_ = false;
  std::condition_variable undriven_;

  const std::function<void()> on_failure_;
  std::atomic<bool> failed_ = false;
  std::atomic<bool> cause_taken_ = false;
  std::atomic<bool> has_cause_ = false;
  std::array<char, 256> cause_{};
};

}  // namespace railio::detail
