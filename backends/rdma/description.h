#pragma once

#include <span>
#include <vector>

#include "backends/rdma/gid.h"
#include "railio/backend.h"

/// What an engine tells peers of its rails, and the pairs that follow from it.
namespace railio::rdma {

struct RailDescription {
  static constexpr std::size_t max_gids = 6;

  unsigned bond_members = 0;
  /// Best first.
  std::vector<Gid> gids;
  /// The rail pairs only with the peer's at the same position.
  bool rail_affinity = false;
};

Bytes encode(std::span<const RailDescription> rails);
Result<std::vector<RailDescription>> decode_rails(ByteView bytes);

struct NamedRails {
  std::span<const std::string> names;
  std::span<const RailDescription> rails;
};

/// All pairs of rails whose GIDs have the same type and IP version.
std::vector<RailPair> pair_rails(NamedRails ours, NamedRails theirs, const Options& options);

}  // namespace railio::rdma
