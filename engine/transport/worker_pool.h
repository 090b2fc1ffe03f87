#pragma once

#include "engine/base/weak_list.h"
#include "engine/memory/placement.h"
#include "engine/transport/worker.h"

namespace railio::detail {

class LaneEnd;

/// The engine's workers, and their threads. With the option `workers` at 0 there is one worker, and
/// the callers that wait run it.
class WorkerPool {
 public:
  struct Events {
    /// Under the lock: a rail is new or up again, or its addresses have changed.
    Task rail_restored;
    /// Without the lock, in an engine that has failed: every lane is destroyed.
    Task stopped;
  };

  WorkerPool(Runtime& runtime, Placement& placement, Events events)
      : runtime_(runtime), placement_(placement), events_(std::move(events)) {}

  static unsigned size_for(const Options& options) {
    return std::max(1U, static_cast<unsigned>(*options.workers));
  }

  Status start(const Transports& transports, ControlDispatcher& control);
  void stop();
  /// After that, under the lock: closes the workers' descriptors.
  void clear() { workers_.clear(); }

  /// A new lane's id, and the worker that will run it.
  LaneSpec place_lane(const Transport& transport, Route route, bool initiator);
  /// With no worker threads: when a step is needed even if nothing happens.
  TimePoint next_due() const { return workers_.empty() ? never : workers_.front()->next_due(); }
  Worker& operator[](unsigned index) const { return *workers_[index]; }

  /// They hold lanes that no worker has yet, which a failed engine has to destroy too.
  Guarded<WeakList<LaneEnd>> ends;

 private:
  void interrupt_all() const;
  void spread(const Transport& transport, const BackendNews& news);
  /// Runs some of a worker's steps, and does its part if the engine fails meanwhile.
  template <class Steps>
  void drive(Worker& worker, Steps steps) noexcept;

  Runtime& runtime_;
  Placement& placement_;
  const Events events_;
  std::vector<std::unique_ptr<Worker>> workers_;
  std::vector<std::jthread> threads_;
  std::atomic<bool> stopping_ = false;
  std::atomic<std::size_t> failed_workers_ = 0;
  Guarded<std::uint64_t> last_lane_{0U};
};

}  // namespace railio::detail
