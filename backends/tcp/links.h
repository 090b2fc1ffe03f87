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

  /// For each rail, its addresses with a blank after each, and then a comma.
  Bytes describe() const;
  std::vector<RailPair> pairs(const PeerRails& peer, std::uint32_t lanes) const;
  Result<ConnectionEnds> connection_for(Route route, const PeerRails& peer) const;
};

}  // namespace railio::tcp
