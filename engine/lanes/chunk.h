#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "engine/plan/plan.h"
#include "railio/backend.h"

namespace railio::detail {

struct RegionState;

enum class Op : std::uint8_t { write, read };

/// A session's memory as lanes need it, with one item for each pair. Fixed once the session is
/// ready.
struct Bindings {
  std::vector<const RegionState*> local;
  std::vector<std::uint64_t> remote_id;
  /// The peer's number for the GPU, or -1.
  std::vector<int> remote_gpu;
  /// On the direct path.
  BothSides<std::vector<const std::vector<RailKeys>*>> keys;
};

/// What lanes may read of a transfer without the lock. It stands while any chunk is unsettled.
struct Job {
  std::uint64_t id = 0;
  Op op = Op::write;
  Plan plan;
  const Bindings* bindings = nullptr;
  Bytes note;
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

  /// An empty chunk counts as a write, since the target must answer it.
  bool is_read() const { return job->op == Op::read && range.size() > 0; }
};

/// Where the active end of a lane gets its work. Called with the engine's lock.
class ChunkSource {
 public:
  virtual ~ChunkSource() = default;

  /// Adds at most `room` chunks to `out`, as far as the byte window allows a lane that is still
  /// moving `moving_bytes`. Returns true if a chunk given out before has turned out to be a last.
  virtual bool pull(std::uint64_t moving_bytes, std::size_t room, std::vector<Chunk>& out) = 0;
  /// Ends the oldest chunk. Those that a lane never settles fail once it is fenced.
  virtual void settle(const std::optional<Error>& error) = 0;
};

}  // namespace railio::detail
