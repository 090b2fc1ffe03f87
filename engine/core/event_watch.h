#pragma once

#include <deque>
#include <functional>
#include <memory>

#include "engine/core/outcome.h"
#include "engine/runtime/timers.h"
#include "railio/gpu.h"

namespace railio::detail {

class Core;

/// Work that waits for a GPU event. An event cannot wake us, and no thread may be parked on one, so
/// they are polled, ever less often. Guarded by the engine's lock.
class EventWatch {
 public:
  explicit EventWatch(Core& core) : core_(core) {}

  /// `event` is a member of `work`. Once it has fired or failed, it is reset and `then` is called,
  /// unless the work has reset it first.
  void add(std::shared_ptr<Outcome> work, std::unique_ptr<GpuEvent>& event,
           std::function<void(const Status&)> then);
  void clear() { waiting_.clear(); }

 private:
  struct Waiting {
    std::shared_ptr<Outcome> work;
    std::unique_ptr<GpuEvent>* event;
    std::function<void(const Status&)> then;
  };

  void poll();

  Core& core_;
  /// The next to be polled is in front.
  std::deque<Waiting> waiting_;
  Timers::Id timer_;
  TimePoint changed_{};
};

}  // namespace railio::detail
