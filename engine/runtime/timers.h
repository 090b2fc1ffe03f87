#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <utility>

#include "engine/base/time.h"

namespace railio::detail {

/// Actions that are due at set times. Guarded by the engine's lock.
class Timers {
 public:
  using Id = std::pair<TimePoint, std::uint64_t>;

  /// `sooner` is called when next_due() moves closer.
  explicit Timers(std::function<void()> sooner) : sooner_(std::move(sooner)) {}

  Id at(TimePoint when, std::function<void()> action) {
    if (when == never) return {};
    const Id id(when, ++last_);
    actions_.emplace(id, std::move(action));
    if (when < next_due_) {
      next_due_ = when;
      sooner_();
    }
    return id;
  }

  /// Harmless for one that has run. next_due() stays, so that setting and cancelling a deadline for
  /// each transfer wakes nobody.
  void cancel(Id id) { actions_.erase(id); }

  bool run(TimePoint now) {
    if (now < next_due_) return false;
    bool ran = false;
    for (; !actions_.empty() && actions_.begin()->first.first <= now; ran = true) {
      actions_.extract(actions_.begin()).mapped()();
    }
    next_due_ = actions_.empty() ? never : actions_.begin()->first.first;
    return ran;
  }

  TimePoint next_due() const { return next_due_; }
  void clear() { actions_.clear(); }

 private:
  std::function<void()> sooner_;
  std::map<Id, std::function<void()>> actions_;
  std::uint64_t last_ = 0;
  TimePoint next_due_ = never;
};

}  // namespace railio::detail
