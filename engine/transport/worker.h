#pragma once

#include <queue>

#include "engine/transport/control_dispatcher.h"
#include "engine/transport/lane_driver.h"
#include "engine/transport/transport.h"

namespace railio::detail {

/// How long a thread polls after its last work, before it sleeps.
Duration spin_of(const Options& options);

/// A share of the engine's lanes, and the step that moves them. It has no thread of its own: one
/// thread at a time calls step() or run().
///
/// A step takes the engine's lock at most once, to trade ended chunks for new ones. The I/O is done
/// outside it, so workers run side by side.
class Worker {
 public:
  /// Called under the lock once the lane is destroyed, with the error if it failed by itself.
  using Closed = std::function<void(std::optional<Error>)>;
  /// Called under the lock, with news that may be about any worker's lanes.
  using NewsHandler = std::function<void(const Transport&, const BackendNews&)>;
  using LaneFilter = std::function<bool(std::uint64_t lane, const Rail& rail)>;

  /// The worker that is given `control` runs the control plane and the timers too.
  static Result<std::unique_ptr<Worker>> create(Runtime& runtime, unsigned index,
                                                const Transports& transports,
                                                ControlDispatcher* control, NewsHandler on_news);

  void adopt(std::uint64_t lane, const Rail& rail, std::unique_ptr<LaneDriver> driver,
             Closed closed);
  void wake(std::uint64_t lane) { inbox_->woken.push_back(lane), interrupt(); }
  void retire(std::uint64_t lane) { inbox_->leaving.push_back(lane), interrupt(); }
  /// Closes those of its lanes that `which` picks, as having failed.
  void fail_lanes(LaneFilter which, Error error);

  unsigned index() const { return index_; }
  /// For its lanes. It is the first to touch them, so they lie in its NUMA node.
  BufferPool& buffers() { return buffers_; }
  /// Makes the next step take the lock, and ends a sleep. From any thread.
  void interrupt();

  /// A bounded round of work. Says whether there was any.
  bool step(TimePoint now) { return advance(now, collect_events(now)); }
  /// The same for a thread that spins: it makes no system call if it has made one lately.
  struct Round {
    bool has_worked = false;
    bool has_asked_kernel = false;
  };
  Round spin_once(TimePoint now);
  /// For the stepping thread: when a step is needed even if nothing happens.
  TimePoint next_due() const;
  /// Steps, spins and sleeps until `stop` is set or `deadline` has come.
  void run(const std::atomic<bool>& stop, TimePoint deadline);
  /// For the stepping thread of an engine that has failed: destroys its lanes, and tells nobody.
  void drop_lanes();

 private:
  static constexpr std::size_t idle_buffers = 16;

  struct Entry {
    std::uint64_t id = 0;
    const Rail* rail = nullptr;
    std::unique_ptr<LaneDriver> driver;
    Closed closed;
    /// It is polled in each round, and not only after an event.
    bool is_active = false;
    bool armed = false;
    TimePoint last_work{};
    /// Its earliest place in `wakeups_`.
    TimePoint wakeup = never;
    /// It gets one last round, which collects what has already ended.
    bool retiring = false;
    bool finished = false;
    /// It is finished, and no disk has its memory any more.
    bool may_be_destroyed = false;
    std::optional<Error> failure{};
  };

  struct Inbox {
    std::vector<Entry> arriving;
    std::vector<std::uint64_t> woken;
    std::vector<std::uint64_t> leaving;
    std::vector<std::pair<LaneFilter, Error>> failing;
  };

  using Wakeup = std::pair<TimePoint, std::uint64_t>;

  Worker(Runtime& runtime, unsigned index, control::Poller poller, UniqueFd wake_fd)
      : runtime_(runtime),
        index_(index),
        poller_(std::move(poller)),
        wake_fd_(std::move(wake_fd)) {}

  /// Whether a round of spinning makes its system calls, or only looks at the lanes' memory.
  bool should_ask_kernel(TimePoint now) const;
  bool advance(TimePoint now, bool control_events);
  /// Returns whether the control plane has events.
  bool collect_events(TimePoint now);
  void take_news(const Transport& transport, int fd, TimePoint now);
  void activate_due_lanes(TimePoint now);
  bool exchange(TimePoint now);
  void admit(Entry entry, TimePoint now);
  bool move_lanes(TimePoint now);
  void deactivate_if_quiet(Entry& entry, TimePoint now);
  void schedule(Entry& entry);
  void activate(std::uint64_t lane, TimePoint now);
  void dispose(Entry& entry);
  void idle(TimePoint now, TimePoint deadline, bool may_yield);

  Runtime& runtime_;
  const unsigned index_;
  const Duration spin_ = spin_of(runtime_.options);
  control::Poller poller_;
  UniqueFd wake_fd_;
  ControlDispatcher* control_ = nullptr;
  NewsHandler on_news_;
  std::vector<std::pair<const Transport*, int>> event_fds_;
  BufferPool buffers_{idle_buffers};

  std::atomic<bool> interrupted_ = true;
  std::atomic<bool> asleep_ = false;
  Guarded<Inbox> inbox_;

  /// Held by the stepping thread, which alone uses the rest.
  ExclusiveUse stepping_;
  std::map<std::uint64_t, Entry> lanes_;
  std::vector<Entry*> active_;
  /// When inactive lanes may be due, the earliest first.
  std::priority_queue<Wakeup, std::vector<Wakeup>, std::greater<>> wakeups_;
  std::vector<std::uint64_t> tokens_;
  BackendNews news_;
  /// A lane has something to hand in under the engine's lock.
  bool needs_lock_ = false;
  TimePoint last_work_{};
  /// When the poller was last asked, and when it last had anything.
  TimePoint collected_{};
  TimePoint last_event_{};
};

}  // namespace railio::detail
