#include "engine/ring/store_choice.h"

#include <algorithm>
#include <utility>

namespace railio::detail {
namespace {

constexpr unsigned longest_period = 256;
/// After this long, either thread may have slept, and woken on another core.
constexpr Duration long_pause = std::chrono::milliseconds(1);
/// Streaming also costs the reader and the memory bus something, which the writer cannot time.
constexpr double least_gain = 1.25;

}  // namespace

void StoreChoice::observe(std::size_t bytes, TimePoint start, TimePoint end) {
  const bool paused = start - std::exchange(last_end_, end) > long_pause;
  if (!is_trial()) {
    if (paused) period_ = shortest_period;
    if (paused || ++copies_ >= period_) copies_ = 0;
    return;
  }
  Seconds& cost = cost_[streams() ? 1 : 0];
  cost = std::min(cost, Seconds(end - start) / static_cast<double>(bytes));
  if (++copies_ < 2 * samples) return;
  const auto [cached, streamed] = std::exchange(cost_, {forever, forever});
  const bool gains = cached > least_gain * streamed;
  period_ = gains == is_streaming_ ? std::min(2 * period_, longest_period) : shortest_period;
  is_streaming_ = gains;
}

}  // namespace railio::detail
