#pragma once

#include <span>
#include <vector>

#include "backends/rdma/gid.h"
#include "railio/backend.h"

/// What an engine tells peers of its rails, and the pairs that follow from it.
namespace railio::rdma {

struct RailDescription {
  static constexpr std::size_t most_gids = 6;

  unsigned bond_members = 0;
  /// Best first.
  std::vector<Gid> gids;
  /// It pairs only with the rail at its own position.
  bool keeps_position = false;
};

Bytes encode(std::span<const RailDescription> rails);
Result<std::vector<RailDescription>> decode_rails(ByteView bytes);

struct NamedRails {
  std::span<const std::string> names;
  std::span<const RailDescription> rails;
};

/// Every two rails that have addresses of one kind.
std::vector<RailPair> pair_rails(NamedRails ours, NamedRails theirs, const Options& options);

}  // namespace railio::rdma
