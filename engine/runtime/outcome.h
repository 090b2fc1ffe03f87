#pragma once

#include "engine/runtime/monitor.h"

namespace railio::detail {

/// How some work ended. It is set once, under the engine's lock, and may be read without it.
struct Outcome {
  bool done() const { return done_.load(std::memory_order_acquire); }
  /// Only once done().
  const std::optional<Error>& error() const { return error_; }

  void finish() {
    done_.store(true, std::memory_order_release);
    waiters.notify();
    wake_watchers();
  }
  void wake_watchers() {
    for (const auto& watcher : std::exchange(watchers_, {})) {
      try {
        watcher();
      } catch (...) {  // NOLINT(bugprone-empty-catch): the others must still be woken
      }
    }
  }
  void finish(const std::optional<Error>& error) {
    if (!done()) error_ = error;
    finish();
  }
  /// Only before it is done.
  void watch(Task watcher) { assert_locked(), watchers_.push_back(std::move(watcher)); }

  WaitQueue waiters;
  /// It usually ends sooner than a sleeping thread wakes. Set before anyone can wait for it.
  bool is_brief = false;
  /// For one that is brief: the worker that last had it.
  std::atomic<unsigned> worker = 0;

 private:
  std::vector<Task> watchers_;
  std::optional<Error> error_;
  std::atomic<bool> done_ = false;
};

/// An outcome with a value.
template <class T>
struct Answer : Outcome {
  T value{};

  void give(Result<T> result) {
    if (!result) return finish(result.error());
    value = std::move(*result);
    finish();
  }
};

}  // namespace railio::detail
