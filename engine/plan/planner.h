#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <string_view>

#include "engine/plan/plan.h"
#include "railio/error.h"
#include "railio/layout.h"

/// From a caller's arguments to a Plan. Pure: every piece of a plan is within its regions.
namespace railio::detail {

/// What the planner needs to know of a pair of regions.
struct PairBounds {
  BothSides<std::uint64_t> size{};
  BothSides<std::string_view> name{};
  std::uint32_t memory_class = 0;
  /// Each in the process that has it.
  BothSides<std::uint64_t> address{};

  std::string label(Side side) const;
};

Result<Plan> plan_batch(std::span<const PairBounds> bounds, const Integers& local_offsets,
                        const Integers& remote_offsets, const Integers& sizes,
                        const std::optional<Integers>& pairs);

Result<Plan> plan_pages(std::span<const PairBounds> bounds, const Pages& local, const Pages& remote,
                        const Integers& size, const Integers& rows,
                        const std::optional<Integers>& regions);

/// Refuses a plan that puts two pieces in one place, or, where both sides are in `one_engine`, that
/// changes a byte which it also reads. The error names the two pieces. Pure.
Status check_overlap(std::span<const PairBounds> bounds, const Plan& plan, Side destination,
                     bool one_engine);

// Whether a NIC should be given a transfer's pieces as they lie, or packed. Pure.

struct PackingRates {
  /// Bytes a second, of all the rails together and of gathering this kind of memory.
  double rails = 0;
  double gather = 0;
  /// Work requests a second.
  double posting = 0;

  double packed() const { return std::min(rails, gather); }
  /// A long transfer is packed if its pieces are smaller than this.
  double break_even_bytes() const { return packed() / posting; }
};

/// Pieces count as the direct path would post them: merged where they touch, and with up to
/// `gather_entries` local ones in a request.
bool is_faster_packed(const Plan& plan, const PackingRates& rates, std::uint64_t gather_entries);

}  // namespace railio::detail
