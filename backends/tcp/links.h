#pragma once

#include "engine/base/interfaces.h"
#include "engine/base/routing_table.h"
#include "railio/backend.h"

namespace railio::tcp {

/// This host's interfaces, and how they pair with a peer's. Pure.
///
/// Rail 0 goes wherever the control connection does, and rail `i` is `interfaces[i - 1]`.
struct Links {
  std::vector<detail::Interface> interfaces;
  /// Those through these interfaces, by rising metric.
  std::vector<detail::IpRoute> routes;

  /// Takes in what the kernel has now. An interface that has gone, or has lost its addresses, keeps
  /// its place and counts as down.
  std::vector<BackendNews::RailChange> update(const std::vector<detail::Interface>& present,
                                              std::vector<detail::IpRoute> all_routes);

  /// For each rail, its addresses with a blank after each, and then a comma.
  Bytes describe() const;
  std::vector<RailPair> pairs(const PeerRails& peer, std::uint32_t lanes) const;
  Result<ConnectionEnds> connection_for(Route route, const PeerRails& peer) const;
};

}  // namespace railio::tcp
