#pragma once

#include "engine/plan/planner.h"

namespace railio::detail {

/// Refuses a plan that puts two pieces in one place, or, where both sides are in `one_engine`, that
/// changes a byte which it also reads. The error names the two pieces. Pure.
Status check_overlap(std::span<const PairBounds> bounds, const Plan& plan, Side destination,
                     bool one_engine);

}  // namespace railio::detail
