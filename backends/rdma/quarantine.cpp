#include "backends/rdma/quarantine.h"

#include <cmath>

#include "engine/base/errors.h"
#include "engine/base/time.h"

namespace railio::rdma {
namespace {

constexpr std::size_t max_held = 4096;

/// The time for which a peer with our settings retransmits, plus a second for the last packet.
Seconds quarantine_time(const Options& options) {
  const Seconds one_try(std::ldexp(4.096e-6, static_cast<int>(*options.qp_timeout)));
  return std::min(one_try * static_cast<double>(*options.qp_retries + 1) + Seconds(1),
                  Seconds(600));
}

}  // namespace

Quarantine::Quarantine(const BackendContext& backend)
    : backend_(backend), duration_(quarantine_time(backend.options)) {}

void Quarantine::retire(std::uint32_t number) noexcept try {
  const detail::MutexLock lock(mutex_);
  // A fence waits for this call, so it must not spend time destroying held queues.
  if (held_ == 0) forget_expired();
  expiries_.emplace_back(detail::later(backend_.now(), duration_), number);
  retired_.try_emplace(number);
} catch (const std::bad_alloc&) {
  // The random PSN is then all that keeps old packets out, as it is between processes.
  return;
}

Result<bool> Quarantine::hold(OwnedQueues& queues) {
  {
    const detail::MutexLock lock(mutex_);
    forget_expired();
    const auto found = retired_.find(queues->qp->qp_num);
    if (found == retired_.end()) return false;
    if (held_ == max_held) {
      return detail::fail(ErrorCode::exhausted,
                          "{} queue pairs have closed in the last {:.0f} s, and the device gives "
                          "out their numbers again",
                          max_held, duration_.count());
    }
    found->second = std::move(queues);
    ++held_;
    if (std::exchange(release_scheduled_, true)) return true;
  }
  release_later();
  return true;
}

void Quarantine::forget_expired() {
  for (const TimePoint now = backend_.now(); !expiries_.empty() && expiries_.front().first <= now;
       expiries_.pop_front()) {
    const auto node = retired_.extract(expiries_.front().second);
    if (!node.empty() && node.mapped()) --held_;
  }
}

void Quarantine::release_later() {
  backend_.defer(Seconds(1), [weak = weak_from_this()] {
    const auto self = weak.lock();
    if (!self) return;
    {
      const detail::MutexLock lock(self->mutex_);
      self->forget_expired();
      self->release_scheduled_ = self->held_ > 0;
      if (!self->release_scheduled_) return;
    }
    self->release_later();
  });
}

void Quarantine::close() {
  const detail::MutexLock lock(mutex_);
  retired_.clear();
  held_ = 0;
}

}  // namespace railio::rdma
