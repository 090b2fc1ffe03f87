#pragma once

#include <deque>
#include "engine/base/weak_list.h"
#include "engine/memory/placement.h"
#include "engine/transport/worker.h"
#include "engine/transport/worker_loan.h"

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

  /// Known before the backends start, unlike the count of workers.
  static unsigned max_size(const Options& options);
  /// For the option `workers` when it is not given: one for each fast port, up to `most`.
  static unsigned default_size(const Transports& transports, unsigned most);

  Status start(const Transports& transports, ControlDispatcher& control);
  void stop();
  /// After that, under the lock: closes the workers' descriptors.
  void clear() { workers_.clear(); }

  /// A new lane's id, and the worker that will run it.
  LaneSpec place_lane(const Transport& transport, Route route, bool initiator);
  /// For a caller that is about to sleep until `is_ready`: it spins for the option `spin` first,
  /// and runs that worker meanwhile if it is lent.
  template <class Ready>
  void spin_until(Ready is_ready, unsigned worker, TimePoint deadline);
  /// The same for a wait that may well be long. It spins only if the last one began just before,
  /// and the engine has one worker.
  template <class Ready>
  void spin_in_loop(Ready is_ready, TimePoint deadline);
  /// After a submission. A lent worker's thread sleeps, so the caller starts the work, or wakes it.
  void start_submitted(const Outcome& work);
  /// With no worker threads: when a step is needed even if nothing happens.
  TimePoint next_due() const { return workers_.empty() ? never : workers_.front()->next_due(); }
  Worker& operator[](unsigned index) const { return *workers_[index]; }

  /// They hold lanes that no worker has yet, which a failed engine has to destroy too.
  Guarded<WeakList<LaneEnd>> ends;

 private:
  void interrupt_all() const;
  void run_thread(unsigned index);
  bool may_spin() const { return !loans_.empty() && !runtime_.is_inherited(); }
  void note_wait(unsigned worker, TimePoint now);
  /// On a caller's thread. False if the worker is not lent, or another caller runs it.
  bool run_lent(unsigned worker, TimePoint now, bool may_yield);
  void spread(const Transport& transport, const BackendNews& news);
  /// Runs some of a worker's steps, and does its part if the engine fails meanwhile.
  template <class Steps>
  void drive(Worker& worker, Steps steps) noexcept;

  Runtime& runtime_;
  Placement& placement_;
  const Events events_;
  std::vector<std::unique_ptr<Worker>> workers_;
  std::vector<std::jthread> threads_;
  /// One for each thread, unless workers are not to spin.
  std::deque<WorkerLoan> loans_;
  std::atomic<bool> stopping_ = false;
  std::atomic<std::size_t> failed_workers_ = 0;
  Guarded<std::uint64_t> last_lane_{0U};
};

template <class Ready>
void WorkerPool::spin_until(Ready is_ready, unsigned worker, TimePoint deadline) {
  if (!may_spin() || (is_ready() && loans_[worker].is_lent())) return;
  TimePoint now = runtime_.now();
  const TimePoint end = later(now, *runtime_.options.spin);
  for (note_wait(worker, now); !is_ready(); note_wait(worker, now = runtime_.now())) {
    if (now >= end) return loans_[worker].end();
    const bool is_last = now >= deadline;
    if (!run_lent(worker, now, !is_last) && !is_last) runtime_.clock->pause();
    if (is_last || is_ready()) return;
  }
}

template <class Ready>
void WorkerPool::spin_in_loop(Ready is_ready, TimePoint deadline) {
  if (!may_spin() || loans_.size() > 1) return;
  if (!loans_.front().is_lent()) {
    const TimePoint now = runtime_.now();
    if (now - loans_.front().last_call() > WorkerLoan::check_interval) return note_wait(0, now);
  }
  spin_until(is_ready, 0, deadline);
}

}  // namespace railio::detail
