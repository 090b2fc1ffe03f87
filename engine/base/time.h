#pragma once

#include <algorithm>
#include <chrono>

#include "railio/types.h"

namespace railio::detail {

using TimePoint = std::chrono::steady_clock::time_point;
using Duration = std::chrono::steady_clock::duration;

inline constexpr TimePoint never = TimePoint::max();

/// `span` after `start`. Anything too long to count is never, and anything not positive is `start`.
inline TimePoint later(TimePoint start, Seconds span) {
  constexpr Seconds longest{1e9};
  if (span > longest) return never;
  return span > Seconds(0) ? start + std::chrono::ceil<Duration>(span) : start;
}

/// How soon to look again at something that cannot wake us and has been quiet for `quiet`. The
/// delay that this adds is a small share of the wait, and a long wait costs next to no CPU.
inline Duration poll_interval(Duration quiet) {
  return std::clamp<Duration>(quiet / 16, std::chrono::microseconds(20),
                              std::chrono::milliseconds(10));
}

}  // namespace railio::detail
