#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>

#include "engine/base/time.h"

namespace railio::detail {

/// Whether a thread copies with ordinary stores, or with streaming (non-temporal) ones.
///
/// An ordinary store has to fetch its line, from memory or from a reader's cache. That is quick
/// where the line is near, and halves the rate where it is not. Threads move, and a virtual machine
/// cannot see where, so each way is timed now and then.
class StoreChoice {
 public:
  /// Smaller copies are not timed, and always go through the caches.
  static constexpr std::size_t min_bytes = 16 << 10;

  /// It streams where that is `min_gain` times as fast. The default is for a ring, where streaming
  /// also costs the reader something, which the writer cannot time.
  explicit StoreChoice(double min_gain = 1.25) : min_gain_(min_gain) {}

  /// For the next copy.
  bool streams() const { return is_streaming_ != (is_trial() && copies_ >= samples); }
  /// After each such copy.
  void observe(std::size_t bytes, TimePoint start, TimePoint end) {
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
    const bool gains = cached > min_gain_ * streamed;
    period_ = gains == is_streaming_ ? std::min(2 * period_, longest_period) : shortest_period;
    is_streaming_ = gains;
  }

 private:
  /// A period starts with this many copies in the present way, and as many in the other.
  static constexpr unsigned samples = 2;
  static constexpr unsigned shortest_period = 16;
  static constexpr unsigned longest_period = 256;
  /// After this long, either thread may have slept, and woken on another core.
  static constexpr Duration long_pause = std::chrono::milliseconds(1);

  bool is_trial() const { return copies_ < 2 * samples; }

  double min_gain_;
  bool is_streaming_ = false;
  unsigned copies_ = 0;
  unsigned period_ = shortest_period;
  /// The least time for a byte in this trial, through the caches and past them.
  std::array<Seconds, 2> cost_ = {forever, forever};
  TimePoint last_end_{};
};

}  // namespace railio::detail
