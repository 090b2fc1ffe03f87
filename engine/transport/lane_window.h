#pragma once

#include <cstdint>

#include "engine/base/time.h"

namespace railio::detail {

/// How many bytes one lane may have in flight. Whatever is handed out can no longer be passed, so
/// it aims at a few milliseconds' worth. That also bounds what a slow rail keeps from the others,
/// and what a cancellation has to drain. Pure.
class LaneWindow {
 public:
  struct Limits {
    std::uint64_t first = 0;
    std::uint64_t least = 0;
    std::uint64_t most = 0;
    /// Chunks stay whole unless the lane has been found slow.
    bool is_likely_fast = false;
  };

  explicit LaneWindow(Limits limits) : limits_(limits), cuts_chunks_(!limits.is_likely_fast) {
    resize(limits.first);
  }

  std::uint64_t bytes() const { return bytes_; }
  /// Short of the limit, a window holds several chunks, so that they end evenly.
  std::uint64_t largest_chunk() const {
    return cuts_chunks_ && bytes_ < limits_.most ? bytes_ / 4 : UINT64_MAX;
  }

  /// Of `held` bytes in flight, `ended` have ended, `took` after the ones before them.
  void observe(std::uint64_t held, std::uint64_t ended, Duration took, Seconds round_trip) {
    // A lane that its callers leave nearly empty shows nothing of what it could move.
    if (held <= bytes_ / 4) return;
    round_.bytes += ended;
    round_.time += took;
    round_.longest_gap = std::max<Seconds>(round_.longest_gap, took);
    if (round_.bytes < bytes_ && round_.time < 2 * std::max(longest_time, round_trip)) return;
    // Answers that come all at once, as from a busy host or GPU, need a window that covers the gap.
    const Seconds time = std::min(std::max({usual_time, 2 * round_trip, 1.5 * round_.longest_gap}),
                                  std::max(longest_time, 2 * round_trip));
    const double wanted =
        static_cast<double>(round_.bytes) * (time / std::max(round_.time, instant));
    // It at most doubles, since a shaper lets a first burst through at any speed.
    resize(static_cast<std::uint64_t>(
        std::clamp(wanted, static_cast<double>(bytes_) / 4, static_cast<double>(bytes_) * 2)));
    cuts_chunks_ = !limits_.is_likely_fast || wanted < static_cast<double>(limits_.most);
    round_ = {};
  }

 private:
  static constexpr Seconds usual_time{0.004};
  static constexpr Seconds longest_time{0.125};
  static constexpr Seconds instant{1e-9};

  /// The time in which one window's worth has ended.
  struct Round {
    std::uint64_t bytes = 0;
    Seconds time{};
    Seconds longest_gap{};
  };

  void resize(std::uint64_t bytes) {
    bytes_ = std::min(std::max(bytes, limits_.least), limits_.most);
  }

  Limits limits_;
  bool cuts_chunks_;
  std::uint64_t bytes_ = 0;
  Round round_;
};

}  // namespace railio::detail
