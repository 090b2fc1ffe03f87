#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "engine/core/region_state.h"
#include "engine/lanes/chunk.h"
#include "engine/plan/planner.h"
#include "engine/slots/slot_pool.h"

namespace railio::detail {

class PeerState;
class Routing;
struct TransferState;

/// A region of a peer.
struct RemoteRegionState {
  // Fixed.
  std::shared_ptr<PeerState> peer;
  std::uint64_t id = 0;
  std::string name;
  std::uint64_t size = 0;
  Access access = Access::local;
  int gpu = -1;
  bool leased = false;
  /// In its owner.
  std::uint64_t address = 0;
  bool nic_atomics = false;
  Bytes info;
  /// For each of the peer's backends: what each of its rails costs this memory.
  std::vector<topology::Costs> costs;
  /// As RegionState::slots.
  std::vector<Result<SlotKeys>> slots;

  // Guarded by the engine's lock.
  /// For each of the peer's backends: its keys on each rail, or why it cannot serve the region.
  /// Dropped once the region has closed and no transfer uses them.
  std::vector<Result<std::vector<RailKeys>>> keys;
  std::optional<Error> closed;
  SessionList sessions;

  std::string label() const { return region_label(name, id); }
};

/// Pairs of regions. Its outcome is its set-up.
struct SessionState : Outcome {
  using Pair = std::pair<std::shared_ptr<RegionState>, std::shared_ptr<RemoteRegionState>>;

  /// What has come of the mapped path. Reads have theirs in `bindings`.
  struct Mapped {
    /// It is due until the session is on a backend that shares memory, where transfers wait for it.
    enum class Step : std::uint8_t { over, due, under_way };

    Step step = Step::over;
    bool any = false;
    /// For each pair, unless nothing is mapped.
    std::vector<bool> writes;
    /// Why some pairs are not mapped, and whether any of those has a GPU at both ends.
    std::string obstacle;
    bool falls_back = false;
  };

  // Fixed.
  std::shared_ptr<PeerState> peer;
  std::vector<Pair> pairs;
  /// This engine's: the local ones, and the others too if it was made from two sets of them.
  std::vector<std::shared_ptr<RegionState>> own_regions;
  std::vector<PairBounds> bounds;
  /// Of all its pairs, so that most transfers need not look at each, whose memory is seldom cached.
  bool may_write_all = true;
  bool may_read_all = true;
  bool any_needs_lease = false;
  /// A bit for the number of each GPU that holds some of `own_regions`.
  std::uint64_t local_gpus = 0;
  Bindings bindings;
  std::shared_ptr<Routing> routing;

  // Guarded by the engine's lock.
  Mapped mapping;
  /// Why it takes no more transfers.
  std::optional<Error> ended;
  /// The caller's handle, and each transfer that is not final.
  std::size_t holds = 0;
  std::map<std::uint64_t, std::shared_ptr<TransferState>> transfers;
};

}  // namespace railio::detail
