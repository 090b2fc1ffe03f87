#include "backends/rdma/description.h"

#include <algorithm>

#include "engine/base/errors.h"
#include "engine/base/nic_lists.h"
#include "railio/limits.h"

namespace railio::rdma {
namespace {

constexpr std::size_t encoded_gid_bytes = 2 + sizeof(IpAddress);
constexpr std::uint32_t max_lanes = 16;

int ordinal(std::span<const std::string> names, std::size_t rail) {
  return static_cast<int>(detail::position_by_name(names, names[rail]));
}

/// Nodes of one cluster are alike, so equal names rank first. Next is the longest common prefix,
/// which means nothing within a subnet, and last the nearest position in the node.
std::uint32_t affinity(bool same_name, const GidPair& gids, int position_gap) {
  const bool routed = !same_subnet(*gids.ours, *gids.theirs) && !gids.ours->is_link_local();
  const unsigned prefix = routed ? common_prefix(*gids.ours, *gids.theirs) : 0;
  return (same_name ? 1U << 16U : 0) + (prefix << 8U) + 255 - static_cast<unsigned>(position_gap);
}

/// A queue pair stays on the member of a bond that its flow label hashes to. Twice as many as
/// members seldom all hash to one.
std::uint32_t lanes_for(unsigned bond_members, const Options& options) {
  const auto asked = static_cast<std::uint32_t>(*options.qps_per_nic);
  if (bond_members < 2 || options.qps_per_nic.given()) return asked;
  return std::min(2 * bond_members, max_lanes);
}

}  // namespace

Bytes encode(std::span<const RailDescription> rails) {
  Bytes bytes;
  const auto put = [&](std::size_t value) {
    bytes.push_back(static_cast<std::byte>(std::min<std::size_t>(value, 255)));
  };
  put(rails.size());
  for (const RailDescription& rail : rails) {
    const std::size_t count = std::min(rail.gids.size(), RailDescription::max_gids);
    put(rail.bond_members);
    put(rail.rail_affinity ? 1 : 0);
    put(count);
    for (const Gid& gid : std::span(rail.gids).first(count)) {
      put(gid.type);
      put(gid.subnet.prefix);
      std::ranges::for_each(gid.subnet.address, put);
    }
  }
  return bytes;
}

Result<std::vector<RailDescription>> decode_rails(ByteView bytes) {
  const auto truncated = [size = bytes.size()] {
    return detail::fail(ErrorCode::unsupported, "the peer's list of rails is cut short at {} bytes",
                        size);
  };
  const auto invalid = [](std::string_view field, std::size_t value) {
    return detail::fail(ErrorCode::unsupported, "the peer's list of rails has the invalid {} {}",
                        field, value);
  };
  const auto take = [&] {
    return static_cast<std::uint8_t>(std::exchange(bytes, bytes.subspan(1)).front());
  };
  if (bytes.empty()) return truncated();
  std::vector<RailDescription> rails(take());
  if (rails.size() > limits::rails) return invalid("rail count", rails.size());
  for (RailDescription& rail : rails) {
    if (bytes.size() < 3) return truncated();
    rail.bond_members = take();
    rail.rail_affinity = take() != 0;
    rail.gids.resize(take());
    if (bytes.size() < rail.gids.size() * encoded_gid_bytes) return truncated();
    for (Gid& gid : rail.gids) {
      const std::uint8_t type = take();
      gid.subnet.prefix = take();
      if (type > IBV_GID_TYPE_ROCE_V2) return invalid("GID type", type);
      if (gid.subnet.prefix > 128) return invalid("prefix length", gid.subnet.prefix);
      gid.type = static_cast<ibv_gid_type>(type);
      std::ranges::generate(gid.subnet.address, take);
    }
  }
  return rails;
}

std::vector<RailPair> pair_rails(NamedRails ours, NamedRails theirs, const Options& options) {
  std::vector<int> their_ordinals(theirs.rails.size());
  for (std::size_t j = 0; j < theirs.rails.size(); ++j)
    their_ordinals[j] = ordinal(theirs.names, j);
  std::vector<RailPair> pairs;
  for (std::uint32_t i = 0; i < ours.rails.size(); ++i) {
    const RailDescription& local = ours.rails[i];
    const int position = ordinal(ours.names, i);
    for (std::uint32_t j = 0; j < theirs.rails.size(); ++j) {
      const RailDescription& remote = theirs.rails[j];
      const auto gids = best_pair(local.gids, remote.gids);
      if (!gids) continue;
      if ((local.rail_affinity || remote.rail_affinity) && position != their_ordinals[j]) continue;
      pairs.push_back({i, j, lanes_for(std::max(local.bond_members, remote.bond_members), options),
                       same_subnet(*gids->ours, *gids->theirs),
                       affinity(ours.names[i] == theirs.names[j], *gids,
                                std::abs(position - their_ordinals[j]))});
    }
  }
  return pairs;
}

}  // namespace railio::rdma
