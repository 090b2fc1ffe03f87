#pragma once

#include <deque>

#include "engine/base/mutex.h"
#include "engine/runtime/monitor.h"

namespace railio::detail {

/// Keeps slow calls, such as socket writes and the log sink, from running under the engine's lock.
/// Its tasks run in order and one at a time, on the thread that posts them once that is unlocked.
class SerialQueue {
 public:
  explicit SerialQueue(Monitor& monitor) : monitor_(monitor) {}

  void post(Task task) {
    {
      const MutexLock lock(mutex_);
      tasks_.push_back(std::move(task));
      ++unfinished_;
    }
    monitor_.is_held() ? monitor_.after_unlock([this] { flush(); }) : flush();
  }

  /// Without the engine's lock: returns once all that has been posted has run.
  void flush() {
    if (unfinished_ == 0) return;
    const auto exclusive = exclude_others();
    for (; const Task task = take(); --unfinished_) task();
  }

  /// No other thread runs a task while this is held. It is taken before the engine's lock.
  std::unique_lock<std::recursive_mutex> exclude_others() { return std::unique_lock(running_); }

 private:
  Task take() {
    const MutexLock lock(mutex_);
    if (tasks_.empty()) return nullptr;
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    return task;
  }

  Monitor& monitor_;
  std::recursive_mutex running_;
  Mutex mutex_;
  std::deque<Task> tasks_ RAILIO_GUARDED_BY(mutex_);
  std::atomic<std::size_t> unfinished_ = 0;
};

}  // namespace railio::detail
