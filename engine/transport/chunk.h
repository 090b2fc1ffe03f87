#pragma once

#include "engine/memory/lease_terms.h"
#include "engine/transport/lane_header.h"
#include "engine/transport/remote_region.h"

namespace railio::detail {

class PathBinding;

/// On one remote word.
struct AtomicOp {
  std::uint32_t pair = 0;
  std::uint64_t offset = 0;
  /// Otherwise it adds.
  bool swaps = false;
  std::uint64_t operand = 0;
  std::uint64_t expected = 0;

  /// Set by the lane that has it, or from the owner's answer.
  std::uint64_t old = 0;
  /// How far a lane has got with it, which counts only once that lane has closed.
  enum class Stage : std::uint8_t { waiting, posted, executed };
  Stage stage = Stage::waiting;
};

/// What lanes may read of a transfer without the lock. It stands while any chunk is unsettled.
struct Job {
  std::uint64_t id = 0;
  Op op = Op::write;
  Plan plan;
  /// The session's pairs.
  std::span<const RegionPair> pairs;
  /// 0 for none.
  std::uint64_t lease = 0;
  bool is_durable = false;
  Bytes notification;
  /// With this, the plan is empty.
  AtomicOp* atomic = nullptr;
};

/// The unit of scheduling. One that is empty carries a notification or an atomic alone.
struct Chunk {
  const Job* job = nullptr;
  Range range;
  Path path = Path::direct;
  /// The session's state for that path. Null for a notification alone.
  const PathBinding* binding = nullptr;
  /// Its first pair. The others have the same kinds of memory.
  std::uint32_t pair = 0;
  /// From ChunkRule.
  unsigned load_shift = 0;
  /// The number of the notification that follows its bytes, or 0.
  std::uint64_t notification = 0;
  /// Nothing more of its transfer is due on this lane, so the lane should see it confirmed.
  bool last = false;
  /// Its transfer's count of failed lanes when it was handed out.
  unsigned lane_failures = 0;

  /// For the path that cut it.
  template <class Binding>
  const Binding& bound() const {
    return static_cast<const Binding&>(*binding);
  }
  const RegionPair& regions() const { return job->pairs[pair]; }

  bool has_last_byte() const { return range.size() > 0 && range.end == job->plan.bytes; }
  /// What it counts for in a lane's window.
  std::uint64_t load() const { return (range.size() + (1U << load_shift) - 1) >> load_shift; }

  /// An empty chunk counts as a write, since the target must answer it. An atomic's own completion
  /// ends it, as a read's does.
  bool is_read() const {
    return (job->op == Op::read && range.size() > 0) || job->atomic != nullptr;
  }

  /// The header of the `write` or `read` that it is, but for its lane's own fields.
  LaneHeader request() const {
    return {.kind = is_read() ? LaneHeader::Kind::read : LaneHeader::Kind::write,
            .code = job->is_durable ? LaneHeader::durable : std::uint8_t{0},
            .transfer = job->id,
            .lease = job->lease,
            .notification = notification,
            .value = range.size()};
  }

  ByteView notification_payload() const {
    return notification != 0 ? ByteView(job->notification) : ByteView();
  }

  /// Appends the layout of one side, with the regions' ids at their owner.
  void encode(Side side, Slice& scratch, Bytes& out) const {
    scratch.assign(job->plan, range, side);
    for (Segment& segment : scratch.segments) {
      const auto& [local, remote] = job->pairs[segment.region];
      segment.region = side == local_side ? local->id : remote->id;
    }
    scratch.encode(out);
  }
};

/// What a lane knows of its own failure.
struct LaneFailure {
  bool stalled = false;
  /// The chunk that it happened on, counted from the oldest that is unsettled.
  std::optional<std::size_t> chunk{};
};

/// Where the active end of a lane gets its work. Called with the engine's lock.
class ChunkSource {
 public:
  virtual ~ChunkSource() = default;

  /// The lane is known to reach its other end. Nothing is pulled before.
  virtual void reached() = 0;
  /// Adds at most `room` chunks to `out`, as far as its window allows a lane that is still moving
  /// `moving_bytes`. Returns true if a chunk given out before has turned out to be a last.
  virtual bool pull(const RateEstimator& rate, std::uint64_t moving_bytes, std::size_t room,
                    std::vector<Chunk>& out) = 0;
  /// Ends the oldest chunk. Those that a lane never settles go to others once it is fenced.
  virtual void settle(const std::optional<ChunkError>& error) = 0;
  virtual void failed(LaneFailure failure) = 0;
};

}  // namespace railio::detail
