#pragma once

#include "engine/memory/locality.h"
#include "engine/transport/rail_table.h"
#include "topology/ranking.h"

namespace railio::detail {

/// What each rail costs the memory at each end of a pair of regions.
struct PairCosts {
  topology::Costs local;
  topology::Costs remote;

  auto operator<=>(const PairCosts&) const = default;
};

enum class PairHealth : std::uint8_t { untried, working, failed };

struct PairingQuery {
  /// The pairs that might reach each other. Their rails are within the costs' lists.
  std::span<const RailPair> candidates;
  /// One for each kind of pair of regions in the session.
  std::span<const PairCosts> costs;
  std::function<PairHealth(const RailPair&)> health = [](const RailPair&) {
    return PairHealth::untried;
  };
  /// How many pairs each kind takes; 0 for all that are as good as its best.
  std::size_t count = 0;
  /// Where a session that takes fewer than those starts among them.
  std::size_t turn = 0;
  /// Local rails that are taken only if no other is left.
  RailSet last_resorts = 0;
};

/// The pairs of rails to use now. Pure.
///
/// A rail that has a partner in its own subnet pairs only there. Among the pairs that are left and
/// have not failed, the cheapest win, and each rail is used once unless that would leave one idle.
std::vector<RailPair> choose_pairs(const PairingQuery& query);

}  // namespace railio::detail
