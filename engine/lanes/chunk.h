#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/lanes/lane_header.h"
#include "engine/lanes/pace.h"
#include "engine/plan/slice.h"
#include "railio/backend.h"

namespace railio::detail {

struct Mapping;
struct RegionState;
struct SlotKeys;
struct SlotPools;
using MappingPtr = std::shared_ptr<Mapping>;

enum class Op : std::uint8_t { write, read };

/// How a session packs on one backend of the direct path.
struct SlotBindings {
  /// For each pair.
  std::vector<const SlotPools*> local;
  std::vector<const SlotKeys*> remote;
  /// Why it never packs, or why it always does; or both are empty.
  std::string never;
  std::string always;
  /// That reason is no choice of either engine's.
  bool falls_back = false;
};

/// A session's memory as lanes need it, with one item for each pair.
struct Bindings {
  std::vector<const RegionState*> local;
  std::vector<std::uint64_t> remote_id;
  /// The peer's number for the GPU, or -1.
  std::vector<int> remote_gpu;
  /// For each backend that can serve the session. Only the direct path has any.
  std::vector<BothSides<std::vector<const std::vector<RailKeys>*>>> keys;
  std::vector<SlotBindings> slots;
  /// For reads on the mapped path: the remote region, or null. It may be empty.
  std::vector<MappingPtr> sources;
};

/// On one remote word.
struct AtomicOp {
  std::uint32_t pair = 0;
  std::uint64_t offset = 0;
  /// Otherwise it adds.
  bool swaps = false;
  std::uint64_t operand = 0;
  std::uint64_t expected = 0;
  /// It goes down a lane as an empty chunk, and not to the owner's CPU.
  bool on_nic = false;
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
  const Bindings* bindings = nullptr;
  /// 0 for none.
  std::uint64_t lease = 0;
  Bytes note;
  /// With this, the plan is empty.
  AtomicOp* atomic = nullptr;
};

/// The unit of scheduling. One that is empty carries a notification alone.
struct Chunk {
  const Job* job = nullptr;
  Range range;
  /// Its first pair. The others have the same kinds of memory.
  std::uint32_t pair = 0;
  /// The number of the notification that follows its bytes, or 0.
  std::uint64_t notification = 0;
  /// Nothing more of its transfer is due on this lane, so the lane should see it confirmed.
  bool last = false;
  /// Its transfer's strikes when it was handed out.
  unsigned strikes = 0;
  Path path = Path::direct;

  /// What it counts for in a lane's window. A GPU copies hundreds of times faster than a lane.
  std::uint64_t load() const {
    return path == Path::mapped ? divide_up(range.size(), 256) : range.size();
  }

  /// An empty chunk counts as a write, since the target must answer it. An atomic's own completion
  /// ends it, as a read's does.
  bool is_read() const {
    return (job->op == Op::read && range.size() > 0) || job->atomic != nullptr;
  }
};

/// The header of the `write` or `read` that a chunk is, but for its lane's own fields.
inline LaneHeader request_for(const Chunk& chunk) {
  return {.kind = chunk.is_read() ? LaneHeader::Kind::read : LaneHeader::Kind::write,
          .transfer = chunk.job->id,
          .lease = chunk.job->lease,
          .notification = chunk.notification,
          .value = chunk.range.size()};
}

inline ByteView note_of(const Chunk& chunk) {
  return chunk.notification != 0 ? ByteView(chunk.job->note) : ByteView();
}

/// Appends the layout that the target needs.
inline void encode_remote_side(const Chunk& chunk, Slice& scratch, Bytes& out) {
  scratch.assign(chunk.job->plan, chunk.range, remote_side);
  for (Segment& segment : scratch.segments) {
    segment.region = chunk.job->bindings->remote_id[segment.region];
  }
  scratch.encode(out);
}

/// What a lane knows of its own failure.
struct Breakdown {
  bool stalled = false;
  /// The chunk that it happened on, counted from the oldest that is unsettled.
  std::optional<std::size_t> chunk{};
};

/// Where the active end of a lane gets its work. Called with the engine's lock.
class ChunkSource {
 public:
  virtual ~ChunkSource() = default;

  /// The other end has answered the lane's probe. Nothing is pulled before.
  virtual void reached() = 0;
  /// Adds at most `room` chunks to `out`, as far as its window allows a lane that is still moving
  /// `moving_bytes`. Returns true if a chunk given out before has turned out to be a last.
  virtual bool pull(const Pace& pace, std::uint64_t moving_bytes, std::size_t room,
                    std::vector<Chunk>& out) = 0;
  /// Ends the oldest chunk. Those that a lane never settles go to others once it is fenced.
  virtual void settle(const std::optional<Error>& error) = 0;
  virtual void broke(Breakdown breakdown) = 0;
};

}  // namespace railio::detail
