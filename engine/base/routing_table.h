#pragma once

#include <span>
#include <vector>

#include "engine/base/interfaces.h"
#include "engine/base/unique_fd.h"

/// What the kernel tells over rtnetlink. No packet is sent.
namespace railio::detail {

struct IpRoute {
  Subnet destination;
  std::uint32_t interface = 0;
  std::uint32_t metric = 0;
  std::optional<IpAddress> source{};
  /// It is a default route of the main table. Other tables are for traffic that a rule picks out.
  bool is_default = false;

  bool operator==(const IpRoute&) const = default;
};

/// The unicast routes of all tables, by rising metric, and one for each hop of a multipath route.
std::vector<IpRoute> read_routes();

/// Readable after a change of any link, address or route. Empty if the kernel refuses it.
UniqueFd watch_network();
/// Reads a batch of those changes, and says whether any is about an address, or may be about one of
/// these interfaces.
bool take_network_changes(int watch, std::span<const Interface> interfaces);

}  // namespace railio::detail
