#include "engine/transport/rate_estimator.h"

#include <utility>

namespace railio::detail {
namespace {

constexpr Seconds remembered_time{0.5};
/// Less than this in flight tells the latency, and not the rate.
constexpr std::uint64_t min_sample = 16 << 10;
/// Assumed until something has been measured.
constexpr double slow_bytes_per_second = 1e6;

}  // namespace

void RateEstimator::observe(TimePoint now, bool waiting, bool heard, std::uint64_t bytes,
                            std::uint64_t held) {
  const bool was_waiting = std::exchange(waiting_, waiting);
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
  if (held >= min_sample) {
    if (now - std::exchange(measured_at_, now) > rate_lifetime) bytes_ = seconds_ = 0;
    add_sample(bytes, took);
  }
  window_.observe(held, bytes, took, round_trip_ == forever ? Seconds(0) : round_trip_);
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
