#pragma once

#include <atomic>
#include <condition_variable>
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
class Monitor {
 public:
  class [[nodiscard]] Lock {
   public:
    explicit Lock(Monitor& monitor) : monitor_(monitor), lock_(monitor.mutex_) {}
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock() { monitor_.review(); }

   private:
    Monitor& monitor_;
    std::lock_guard<std::mutex> lock_;
  };

  /// For an engine with no workers: how a waiting caller moves it.
  struct Driver {
    /// Steps until `stop` is set or the deadline has come.
    std::function<void(const std::atomic<bool>& stop, TimePoint deadline)> run;
    /// Makes run() look at `stop`.
    std::function<void()> interrupt;
  };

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

  void review();
  void end_driving();

  std::mutex mutex_;
  Driver driver_;
  std::list<Trigger> triggers_;
  std::vector<Waiter*> waiters_;
  bool driven_ = false;
  bool shut_ = false;
  std::condition_variable undriven_;
};

}  // namespace railio::detail
