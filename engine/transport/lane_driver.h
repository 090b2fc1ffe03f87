#pragma once

#include "engine/memory/lease_terms.h"
#include "engine/memory/region.h"
#include "engine/transport/lane_header.h"

namespace railio::detail {

/// In rising order, so that the greater of two stands for both.
enum class Activity : std::uint8_t {
  idle,     ///< Nothing to do until the lane has an event.
  waiting,  ///< For something that wakes nobody, such as a GPU.
  worked,
};

inline Activity& operator|=(Activity& a, Activity b) { return a = std::max(a, b); }

/// Runs one end of a lane, and owns it. One worker calls it; a helper thread destroys it.
class LaneDriver {
 public:
  virtual ~LaneDriver() = default;

  virtual Lane& lane() = 0;
  /// A bounded round of I/O, without the engine's lock. After an error only settle() is called.
  virtual Result<Activity> progress(TimePoint now) = 0;
  /// In place of progress(), for a lane that is closing: has its disk I/O stop, and says whether
  /// the kernel has finished with that. The lane is destroyed only then.
  virtual bool stop_disk_work() { return true; }
  /// When progress() is needed even if the lane has no event.
  virtual TimePoint due() const { return never; }

  /// The worker calls these under the engine's lock: they report ended chunks, and take new ones.
  virtual void settle() {}
  virtual void refill() {}
  /// After a round that has worked: whether those two have anything to do.
  virtual bool needs_lock() const { return true; }
};

/// What the passive end of a lane needs of its engine. Called without the engine's lock.
class TargetHost {
 public:
  virtual ~TargetHost() = default;

  virtual Result<RegionPtr> find_region(std::uint64_t id) = 0;
  /// For a frame that names a lease.
  virtual ChunkResult<std::shared_ptr<LeaseEntry>> enter_lease(std::uint64_t lease) = 0;
  virtual Status deliver(std::uint64_t number, std::uint64_t lease, ByteView payload) = 0;
  /// The peer is this very engine.
  virtual bool is_own() const { return false; }
  /// What the peer is told of a chunk that has failed here.
  virtual ChunkError report(ChunkError error) { return error; }
  virtual void count_served(std::uint64_t /*bytes*/, std::uint64_t /*transfers*/) {}
};

}  // namespace railio::detail
