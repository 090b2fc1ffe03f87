#pragma once

#include <cstdint>

#include "railio/limits.h"

namespace railio::detail {

/// A rail's number within its backend. It never changes and is never reused, so keys, costs and
/// routes can be indexed by it, here and at peers. A NIC that is reset comes back under a new one,
/// since its old keys could by then name other memory.
using RailId = std::uint32_t;

/// A bit for each RailId.
using RailSet = std::uint64_t;
static_assert(limits::rails <= 64);
inline constexpr RailSet all_rails = ~RailSet{0};

inline RailSet only_rail(RailId id) { return RailSet{1} << id; }
inline bool has_rail(RailSet rails, std::size_t id) { return id < 64 && (rails >> id & 1U) != 0; }
inline RailSet first_rails(std::size_t count) {
  return count >= 64 ? all_rails : (RailSet{1} << count) - 1;
}

/// Those of `rails` for which `keep(id)` holds.
template <class Keep>
RailSet rails_where(RailSet rails, Keep keep) {
  for (RailId id = 0; id < limits::rails; ++id) {
    if (has_rail(rails, id) && !keep(id)) rails &= ~only_rail(id);
  }
  return rails;
}

}  // namespace railio::detail
