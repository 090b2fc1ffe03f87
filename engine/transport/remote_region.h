#pragma once

#include "engine/memory/region.h"
#include "engine/transport/peer_context.h"

namespace railio::detail {

/// A region of a peer. All but `use` is fixed until it has closed and has no users left.
struct RemoteRegionState {
  /// What one of the peer's backends has of it.
  struct OnBackend {
    /// For each rail.
    Available<std::vector<RailKeys>> keys{};
    Available<SlotKeys> slots{};
    topology::Costs costs{};
  };

  struct Use {
    std::optional<Error> closed;
    WeakList<RegionUser> users;
  };

  std::shared_ptr<PeerContext> peer;
  std::uint64_t id = 0;
  MemoryKind kind;
  std::string name;
  std::uint64_t size = 0;
  Access access = Access::local;
  bool leased = false;
  /// In its owner.
  std::uint64_t address = 0;
  bool nic_atomics = false;
  Bytes info;
  std::vector<OnBackend> backends;
  Guarded<Use> use;

  std::string label() const { return region_label(name, id); }
};

using RemotePtr = std::shared_ptr<RemoteRegionState>;

struct RegionPair {
  RegionPtr local;
  RemotePtr remote;
};

/// A region as its owner describes it to a peer, and as that peer reads the description.
control::RegionInfo describe(const RegionState& region);
Result<RemotePtr> read_description(const control::RegionInfo& info,
                                   std::shared_ptr<PeerContext> peer);

}  // namespace railio::detail
