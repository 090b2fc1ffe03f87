#include "engine/transport/rate_estimator.h"

#include <utility>

namespace railio::detail {
namespace {

/// A window holds about this much time. It bounds what a slow rail keeps from the others, what a
/// small transfer waits behind, and what a cancellation has to drain.
constexpr Seconds window_time{0.125};
constexpr Seconds remembered_time{0.5};
/// Less than this tells the latency, and not the rate.
constexpr std::uint64_t min_sample = 16 << 10;
/// Assumed until something has been measured.
constexpr double slow_bytes_per_second = 1e6;

}  // namespace

void RateEstimator::observe(TimePoint now, bool waiting, bool heard, std::uint64_t bytes) {
  const bool was_waiting = std::exchange(waiting_, waiting);
  total_bytes_ += bytes;
  if (!was_waiting) {
    sample_start_ = heard_at_ = now;
    stall_due_ = never;
    starting_ = true;
    return;
  }
  if (!heard) return;
  longest_silence_ = std::max(longest_silence_, silence(now));
  heard_at_ = now;
  stall_due_ = never;
  if (bytes == 0) return;
  const Duration took = now - std::exchange(sample_start_, now);
  if (std::exchange(starting_, false)) round_trip_ = std::min<Seconds>(round_trip_, took);
  if (bytes >= min_sample) add_sample(bytes, took);
}

void RateEstimator::seed(std::uint64_t bytes, Duration took) {
  round_trip_ = took;
  add_sample(bytes, took);
}

void RateEstimator::add_sample(std::uint64_t bytes, Duration took) {
  if (seconds_ > remembered_time.count()) {
    bytes_ /= 2;
    seconds_ /= 2;
    longest_silence_ /= 2;
  }
  bytes_ += static_cast<double>(bytes);
  seconds_ += Seconds(took).count();
}

std::uint64_t RateEstimator::window() const {
  // The window starts small and doubles, since a shaper lets a first burst through at any speed.
  std::uint64_t window = limits_.min_window + total_bytes_;
  if (seconds_ > 0) {
    // On a long path, it must hold more than a round trip.
    const Seconds time =
        std::max(window_time, round_trip_ == forever ? Seconds(0) : 2 * round_trip_);
    window = static_cast<std::uint64_t>(
        std::min(static_cast<double>(window), bytes_per_second() * time.count()));
  }
  return std::min(std::max(window, limits_.min_window), limits_.max_window);
}

TimePoint RateEstimator::due(std::uint64_t moving_bytes) const {
  if (!waiting_ || limits_.stall_timeout == Duration::zero()) return never;
  if (stall_due_ != never) return stall_due_;
  const double rate = seconds_ > 0 ? bytes_per_second() : slow_bytes_per_second;
  const Seconds usual =
      std::max(Seconds(static_cast<double>(moving_bytes) / rate), longest_silence_);
  return later(heard_at_ + std::max(limits_.stall_timeout, allowed_silence_), 2 * usual);
}

bool RateEstimator::is_stalled(TimePoint now, std::uint64_t moving_bytes) {
  if (now < due(moving_bytes)) return false;
  if (stall_due_ != never) return true;
  // This thread may have been descheduled just before it posted, so allow a grace period.
  stall_due_ = now + limits_.grace;
  return false;
}

}  // namespace railio::detail
