#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "control/poller.h"
#include "engine/base/time.h"
#include "engine/lanes/lane_driver.h"
#include "engine/packed/pools.h"
#include "railio/backend.h"

namespace railio::detail {

class Core;
struct BackendSlot;

/// How long a thread polls after its last work, before it sleeps.
Duration spin_of(const Options& options);

/// A share of the engine's lanes, and the step that moves them. Worker 0 runs the control plane and
/// the timers too. It has no thread of its own: one thread at a time calls step() or run().
///
/// A step takes the engine's lock once, to trade ended chunks for new ones. The I/O is done outside
/// it, so workers run side by side.
class Worker {
 public:
  /// Called under the lock once the lane is destroyed, with the error if it failed by itself.
  using Closed = std::function<void(std::optional<Error>)>;

  struct LaneTag {
    std::uint64_t id = 0;
    const BackendSlot* backend = nullptr;
    std::uint32_t rail = 0;
  };

  static Result<std::unique_ptr<Worker>> create(Core& core, unsigned index);

  // With the engine's lock, from any thread.
  void adopt(LaneTag lane, std::unique_ptr<LaneDriver> driver, Closed closed);
  void wake(std::uint64_t lane);
  void retire(std::uint64_t lane);
  /// Closes those of its lanes that `which` picks, as having failed.
  void fail_lanes(std::function<bool(const LaneTag&)> which, Error error);

  /// For its lanes. It is the first to touch them, so they lie in its NUMA node.
  BufferPool& buffers() { return buffers_; }

  /// Makes the next step take the lock, and ends a sleep. From any thread.
  void kick();

  /// A bounded round of work. Says whether there was any.
  bool step(TimePoint now) { return advance(now, collect_events(now)); }
  /// For the stepping thread: when a step is needed even if nothing happens.
  TimePoint next_due() const { return std::min(control_due_, lanes_due_); }
  /// Steps, spins and sleeps until `stop` is set or `deadline` has come.
  void run(const std::atomic<bool>& stop, TimePoint deadline);
  /// For the stepping thread of an engine that has failed: destroys its lanes, and tells nobody.
  void drop_lanes();

 private:
  static constexpr std::size_t idle_buffers = 16;

  struct Entry {
    LaneTag tag;
    std::unique_ptr<LaneDriver> driver;
    Closed closed;
    /// Stepped each round, rather than on news.
    bool hot = false;
    bool armed = false;
    TimePoint last_work{};
    /// It gets one last round, which collects what has already ended.
    bool retiring = false;
    bool finished = false;
    std::optional<Error> failure{};
  };

  struct EventSource {
    std::size_t backend;
    int fd;
  };

  Worker(Core& core, unsigned index, control::Poller poller, control::UniqueFd bell);

  /// Whether a round of spinning makes its system calls, or only looks at the lanes' memory.
  bool is_kernels_turn(TimePoint now) const;
  bool advance(TimePoint now, bool control_events);
  /// Returns whether the control plane has news.
  bool collect_events(TimePoint now);
  void take_news(const EventSource& source, TimePoint now);
  void spread(std::size_t backend, const BackendNews& news);
  void heat_due_lanes(TimePoint now);
  bool exchange(TimePoint now);
  void admit(Entry entry, TimePoint now);
  bool move_lanes(TimePoint now);
  void cool(Entry& entry, TimePoint now);
  void heat(std::uint64_t lane, TimePoint now);
  void dispose(Entry& entry);
  void rest(TimePoint now, TimePoint deadline, bool may_yield);

  Core& core_;
  const unsigned index_;
  const Duration spin_;
  control::Poller poller_;
  control::UniqueFd bell_;
  std::vector<EventSource> sources_;
  std::atomic<bool> kicked_ = true;
  std::atomic<bool> asleep_ = false;
  BufferPool buffers_{idle_buffers};

  // Guarded by the engine's lock.
  std::vector<Entry> arriving_;
  std::vector<std::uint64_t> woken_;
  std::vector<std::uint64_t> leaving_;
  std::vector<std::pair<std::function<bool(const LaneTag&)>, Error>> failing_;

  // The stepping thread's own.
  std::map<std::uint64_t, Entry> lanes_;
  std::vector<Entry*> hot_;
  std::vector<std::uint64_t> tokens_;
  BackendNews news_;
  bool lanes_worked_ = false;
  bool control_polled_ = false;
  TimePoint control_due_ = never;
  /// No later than any cold lane is due.
  TimePoint lanes_due_ = never;
  TimePoint last_work_{};
  /// When the poller was last asked, and when it last had anything.
  TimePoint collected_{};
  TimePoint last_event_{};
};

}  // namespace railio::detail
