#include "engine/runtime/monitor.h"

namespace railio::detail {

/// Listed with its queue and its monitor for as long as it lasts.
struct WaitQueue::Waiter {
  Waiter(Monitor& owner, WaitQueue& awaited, const Condition& condition)
      : monitor(owner),
        queue(awaited),
        ready(condition),
        place(owner.waiters_.insert(owner.waiters_.end(), this)),
        next(std::exchange(awaited.first_, this)) {}
  Waiter(const Waiter&) = delete;
  Waiter& operator=(const Waiter&) = delete;
  ~Waiter() {
    Waiter** link = &queue.first_;
    while (*link != this) link = &(*link)->next;
    *link = next;
    monitor.waiters_.erase(place);
    monitor.hand_over_driving();
  }

  bool is_ready() const {
    const Monitor* const before = std::exchange(held_monitor, &monitor);
    const bool holds = ready();
    held_monitor = before;
    return holds;
  }

  Monitor& monitor;
  WaitQueue& queue;
  const Condition& ready;
  const std::list<Waiter*>::iterator place;
  Waiter* next;
  std::condition_variable sleep;
  std::atomic<bool> woken = false;
  bool driving = false;
};

void WaitQueue::wake_ready() {
  assert_locked();
  for (Waiter* waiter = first_; waiter != nullptr; waiter = waiter->next) {
    if (!waiter->woken && waiter->ready()) waiter->monitor.resume(*waiter);
  }
}

void Monitor::resume(WaitQueue::Waiter& waiter) const {
  waiter.woken = true;
  waiter.driving ? driver_.interrupt() : waiter.sleep.notify_one();
}

void Monitor::acquire() {
  RAILIO_ASSERT(held_monitor == nullptr);
  mutex_.lock();
  held_monitor = this;
}

void Monitor::release() noexcept {
  const auto run = [this](Task& task) {
    try {
      std::exchange(task, nullptr)();
    } catch (...) {
      mark_failed(current_exception_text());
    }
  };
  // By index, since a task may defer more.
  for (std::size_t i = 0; i < deferred_.size() && !has_failed(); ++i) run(deferred_[i]);
  if (!has_failed()) deferred_.clear();
  std::vector<Task> unlocked = std::exchange(after_unlock_, {});
  held_monitor = nullptr;
  mutex_.unlock();
  for (Task& task : unlocked) run(task);
}

void Monitor::mark_failed(const char* cause) noexcept {
  if (!cause_taken_.exchange(true)) {
    std::string_view(cause).copy(cause_.data(), cause_.size() - 1);
    has_cause_ = true;
  }
  if (!failed_.exchange(true)) driver_.interrupt();
}

bool Monitor::wait(WaitQueue& queue, const Condition& ready, TimePoint deadline) {
  std::unique_lock lock(mutex_);
  WaitQueue::Waiter waiter(*this, queue, ready);
  for (bool in_time = true; in_time && !shut_ && (has_failed() || !waiter.is_ready());) {
    waiter.woken = false;
    if (driver_.run && !driven_) {
      driven_ = waiter.driving = true;
      lock.unlock();
      driver_.run(waiter.woken, deadline);
      lock.lock();
      driven_ = waiter.driving = false;
      in_time = waiter.woken;
    } else if (deadline == never) {
      waiter.sleep.wait(lock);
    } else {
      in_time = waiter.sleep.wait_until(lock, deadline) == std::cv_status::no_timeout;
    }
  }
  return waiter.is_ready();
}

bool Monitor::try_step() {
  std::unique_lock lock(mutex_);
  if (!driver_.step || driven_ || shut_) return false;
  driven_ = true;
  lock.unlock();
  const bool worked = driver_.step();
  lock.lock();
  driven_ = false;
  hand_over_driving();
  return worked;
}

// If the waiter that is woken leaves instead, it wakes the next.
void Monitor::hand_over_driving() {
  if (!driver_.run || driven_) return;
  if (!waiters_.empty()) waiters_.front()->sleep.notify_one();
  undriven_.notify_all();
}

void Monitor::end_waits() {
  shut_ = true;
  for (WaitQueue::Waiter* waiter : waiters_) resume(*waiter);
}

void Monitor::shut_down() {
  std::unique_lock lock(mutex_);
  end_waits();
  undriven_.wait(lock, [this] { return !driven_; });
}

}  // namespace railio::detail
