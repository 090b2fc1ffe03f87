#pragma once

#include "engine/memory/region.h"
#include "engine/transport/peer_context.h"

namespace railio::detail {

/// A region of a peer. All but `use` and `backends` is fixed.
struct RemoteRegionState {
  /// What one of the peer's backends has of it.
  struct OnBackend {
    Available<KeyTablePtr> keys = unsupported("");
    Available<SlotKeys> slots = unsupported("");
    topology::Costs costs{};
    /// The rails that its owner has been asked for in this conversation.
    RailSet asked_rails = 0;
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
  bool is_shared = false;
  /// File::description and File::disk.
  std::string file_io;
  std::uint8_t disk = 0;
  Bytes info;
  /// Keys are only added to these, under the engine's lock, until it has closed and has no users.
  std::vector<OnBackend> backends;
  Guarded<Use> use;

  /// Leases guard an owner against its peers, and not against itself.
  bool needs_lease() const { return leased && !peer->is_own(); }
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
/// The same for its keys and costs alone.
std::vector<control::RegionKeys> describe_keys(const RegionState& region);
Status read_keys(const std::vector<control::RegionKeys>& backends, RemoteRegionState& region);

}  // namespace railio::detail
