#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>

#include "engine/base/gate.h"
#include "engine/base/time.h"
#include "railio/error.h"
#include "railio/lane.h"

namespace railio::detail {

struct LeaseEntry;
struct Mapping;
struct RegionState;
class SlotPool;

/// In rising order, so that the greater of two stands for both.
enum class Activity : std::uint8_t {
  idle,     ///< Nothing to do until the lane has news.
  waiting,  ///< For something that wakes nobody, such as a GPU.
  worked,
};

inline Activity& operator|=(Activity& a, Activity b) { return a = std::max(a, b); }

/// For a GPU's number, or -1.
inline std::uint64_t gpu_bit(int gpu) {
  return gpu < 0 ? 0 : std::uint64_t{1} << static_cast<unsigned>(gpu);
}

/// Runs one end of a lane, and owns it. One worker calls it; a helper thread destroys it.
class LaneDriver {
 public:
  virtual ~LaneDriver() = default;

  virtual Lane& lane() = 0;
  /// A bounded round of I/O, without the engine's lock. After an error only settle() is called.
  virtual Result<Activity> progress(TimePoint now) = 0;
  /// When progress() is needed even if the lane has no news.
  virtual TimePoint due() const { return never; }
  /// With the lock: report the chunks that have ended, and take new ones.
  virtual void settle() {}
  virtual void refill() {}
};

/// What the passive end of a lane needs of its engine. Called without the engine's lock.
class TargetHost {
 public:
  virtual ~TargetHost() = default;
  virtual Result<std::shared_ptr<RegionState>> find_region(std::uint64_t id) = 0;
  /// For a frame that names a lease.
  virtual Result<std::shared_ptr<LeaseEntry>> enter_lease(std::uint64_t lease) = 0;
  virtual Status deliver(std::uint64_t number, std::uint64_t lease, ByteView payload) = 0;
  /// For memory on that GPU, or with -1 on the host: the slots to lend, or null.
  virtual SlotPool* find_slots(int gpu) = 0;
  /// The initiator's region, as it is mapped for copies into that kind of memory.
  virtual Result<std::shared_ptr<Mapping>> find_mapping(std::uint64_t region, int gpu) = 0;
};

/// Counts for RailStats, added to by several workers.
struct RailCounters {
  using Counter = std::atomic<std::uint64_t>;
  Counter bytes, chunks, work_requests, doorbells, completions, errors, flushed, stalls;
};

inline void count(RailCounters::Counter& counter, std::uint64_t amount = 1) {
  counter.fetch_add(amount, std::memory_order_relaxed);
}

}  // namespace railio::detail
