#pragma once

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

}  // namespace railio::detail
