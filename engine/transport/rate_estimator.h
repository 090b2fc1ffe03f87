#pragma once

#include <cstdint>

#include "engine/transport/lane_window.h"

namespace railio::detail {

/// How fast one lane has been moving, and what follows from that: how much it should have in
/// flight, and how long a silence makes a stall. Pure.
class RateEstimator {
 public:
  struct Limits {
    LaneWindow::Limits window;
    /// The least silence that is a stall. With 0, none is.
    Duration stall_timeout{};
    /// Between suspecting a stall and declaring it.
    Duration grace{};
  };

  /// A rate that is older than this says nothing of the link any more.
  static constexpr Seconds rate_lifetime{10};

  explicit RateEstimator(Limits limits) : limits_(limits), window_(limits.window) {}

  /// After each round: whether the lane has work in flight, whether anything completed or arrived,
  /// and the bytes that completed, of the `held` that it had.
  void observe(TimePoint now, bool waiting, bool heard, std::uint64_t bytes = 0,
               std::uint64_t held = 0);
  /// The first measure, which is all that there is until real work has ended.
  void seed(std::uint64_t bytes, Duration took);

  /// 0 until it is known.
  double bytes_per_second() const { return seconds_ > 0 ? bytes_ / seconds_ : 0; }
  /// The clock's start, until there is a measure.
  TimePoint measured_at() const { return measured_at_; }
  const LaneWindow& window() const { return window_; }

  /// Raises the stall timeout, while the lane has work that cannot be retried. 0 restores it.
  void allow_silence(Duration time) { allowed_silence_ = time; }
  /// When to ask is_stalled() next, for a lane with this much in flight.
  TimePoint due(std::uint64_t moving_bytes) const;
  bool is_stalled(TimePoint now, std::uint64_t moving_bytes);
  /// Whether the stall timeout has passed, and the grace period is running.
  bool is_suspect() const { return stall_due_ != never; }
  Seconds silence(TimePoint now) const { return now - heard_at_; }
  Duration stall_timeout() const { return limits_.stall_timeout; }

 private:
  void add_sample(std::uint64_t bytes, Duration took);

  Limits limits_;
  LaneWindow window_;
  Duration allowed_silence_{};
  /// Sums over the time that it was busy, with the older parts fading.
  double bytes_ = 0;
  double seconds_ = 0;
  TimePoint measured_at_{};
  Seconds longest_silence_{};
  Seconds round_trip_ = forever;

  bool waiting_ = false;
  /// Nothing has ended since it was last idle.
  bool starting_ = false;
  TimePoint sample_start_{};
  TimePoint heard_at_{};
  TimePoint stall_due_ = never;
};

}  // namespace railio::detail
