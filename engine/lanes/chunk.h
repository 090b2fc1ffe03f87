#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "engine/lanes/pace.h"
#include "engine/plan/plan.h"
#include "railio/backend.h"

namespace railio::detail {

struct RegionState;

enum class Op : std::uint8_t { write, read };

/// A session's memory as lanes need it, with one item for each pair.
struct Bindings {
  std::vector<const RegionState*> local;
  std::vector<std::uint64_t> remote_id;
  /// The peer's number for the GPU, or -1.
  std::vector<int> remote_gpu;
  /// For each backend that can serve the session. Only the direct path has any.
  std::vector<BothSides<std::vector<const std::vector<RailKeys>*>>> keys;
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

  /// An empty chunk counts as a write, since the target must answer it. An atomic's own completion
  /// ends it, as a read's does.
  bool is_read() const {
    return (job->op == Op::read && range.size() > 0) || job->atomic != nullptr;
  }
};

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
