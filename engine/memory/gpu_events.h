#pragma once

#include "engine/runtime/runtime.h"

namespace railio::detail {

/// Work that waits for a GPU event. An event cannot wake us, and no thread may be parked on one, so
/// they are polled, ever less often.
class GpuEvents {
 public:
  explicit GpuEvents(Runtime& runtime) : runtime_(runtime) {}

  /// Calls `then` once the event has fired or failed, unless its owner has dropped it by then.
  void add(std::weak_ptr<GpuEvent> event, std::function<void(const Status&)> then);
  void clear() { waiting_.clear(); }

 private:
  struct Waiting {
    std::weak_ptr<GpuEvent> event;
    std::function<void(const Status&)> then;
    Result<bool> fired = false;
  };

  void poll();
  void apply(std::vector<Waiting>& polled);

  Runtime& runtime_;
  /// The next to be polled is in front.
  std::deque<Waiting> waiting_;
  TimerId timer_;
  TimePoint changed_{};
};

}  // namespace railio::detail
