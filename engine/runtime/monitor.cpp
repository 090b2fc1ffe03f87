#include "engine/runtime/monitor.h"

#include <memory>
#include <string_view>

#include "engine/base/errors.h"

namespace railio::detail {

void Monitor::when(Condition condition, std::function<void()> action) {
  triggers_.push_back({std::move(condition), std::move(action)});
}

void Monitor::fail(const char* cause) noexcept {
  if (cause != nullptr && !cause_taken_.exchange(true)) {
    std::string_view(cause).copy(cause_.data(), cause_.size() - 1);
    has_cause_ = true;
  }
  if (!failed_.exchange(true)) on_failure_();
}

void Monitor::release(bool is_unwinding) noexcept {
  if (is_unwinding) return fail(nullptr);
  try {
    review();
  } catch (...) {
    fail(current_exception_text());
  }
}

void Monitor::review() {
  if (has_failed() && !shut_) return;
  // An action may make an earlier trigger's condition true.
  for (bool fired = !triggers_.empty() && !has_failed(); std::exchange(fired, false);) {
    for (auto trigger = triggers_.begin(); trigger != triggers_.end();) {
      if (!trigger->condition()) {
        ++trigger;
        continue;
      }
      trigger->action();
      trigger = triggers_.erase(trigger);
      fired = true;
    }
  }
  for (Waiter* waiter : waiters_) {
    if (waiter->stop || !(shut_ || (*waiter->condition)())) continue;
    waiter->stop = true;
    waiter->driving ? driver_.interrupt() : waiter->woken.notify_one();
  }
}

bool Monitor::wait(const Condition& condition, TimePoint deadline) {
  std::unique_lock lock(mutex_);
  Waiter waiter{.condition = &condition};
  waiters_.push_back(&waiter);
  const std::unique_ptr<Waiter, std::function<void(Waiter*)>> leaves(
      &waiter, [this](Waiter* own) { std::erase(waiters_, own); });
  for (bool in_time = true; in_time && !shut_ && (has_failed() || !condition());) {
    waiter.stop = false;
    if (driver_.run && !driven_) {
      driven_ = waiter.driving = true;
      lock.unlock();
      driver_.run(waiter.stop, deadline);
      lock.lock();
      waiter.driving = false;
      end_driving();
      in_time = waiter.stop;
    } else if (deadline == never) {
      waiter.woken.wait(lock);
    } else {
      in_time = waiter.woken.wait_until(lock, deadline) == std::cv_status::no_timeout;
    }
  }
  return condition();
}

bool Monitor::try_drive(const std::function<bool()>& round) {
  std::unique_lock lock(mutex_);
  if (!driver_.run || driven_ || shut_) return false;
  driven_ = true;
  lock.unlock();
  const bool answer = round();
  lock.lock();
  end_driving();
  return answer;
}

void Monitor::end_driving() {
  driven_ = false;
  // One of them takes over.
  for (Waiter* waiter : waiters_) waiter->woken.notify_one();
  undriven_.notify_all();
}

void Monitor::shut_down() {
  std::unique_lock lock(mutex_);
  shut_ = true;
  review();
  undriven_.wait(lock, [this] { return !driven_; });
  triggers_.clear();
}

}  // namespace railio::detail
