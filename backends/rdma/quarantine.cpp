#include "backends/rdma/quarantine.h"

#include <cmath>

#include "engine/base/errors.h"
#include "engine/base/time.h"

namespace railio::rdma {
namespace {

constexpr std::size_t most_held = 4096;

/// A peer with our settings sends again for this long, and then a packet gets a second to arrive.
Seconds term_for(const Options& options) {
  const Seconds one_try(std::ldexp(4.096e-6, static_cast<int>(*options.qp_timeout)));
  return std::min(one_try * static_cast<double>(*options.qp_retries + 1) + Seconds(1),
                  Seconds(600));
}

}  // namespace

Quarantine::Quarantine(const BackendContext& backend)
    : backend_(backend), term_(term_for(backend.options)) {}

void Quarantine::retire(std::uint32_t number) noexcept try {
  const std::lock_guard lock(mutex_);
  // A fence waits for this, so it destroys nothing.
  if (held_ == 0) forget_expired();
  terms_.emplace_back(detail::later(backend_.now(), term_), number);
  retired_.try_emplace(number);
} catch (const std::bad_alloc&) {
  // The random PSN is then all that keeps old packets out, as it is between processes.
  return;
}

Result<bool> Quarantine::hold(OwnedQueues& queues) {
  std::unique_lock lock(mutex_);
  forget_expired();
  const auto found = retired_.find(queues->qp->qp_num);
  if (found == retired_.end()) return false;
  if (held_ == most_held) {
    return detail::fail(ErrorCode::exhausted,
                        "{} queue pairs have closed in the last {:.0f} s, and the "
                        "device gives out their numbers again",
                        most_held, term_.count());
  }
  found->second = std::move(queues);
  ++held_;
  const bool is_first = !std::exchange(release_due_, true);
  lock.unlock();
  if (is_first) release_later();
  return true;
}

void Quarantine::forget_expired() {
  for (const TimePoint now = backend_.now(); !terms_.empty() && terms_.front().first <= now;
       terms_.pop_front()) {
    const auto node = retired_.extract(terms_.front().second);
    if (!node.empty() && node.mapped()) --held_;
  }
}

void Quarantine::release_later() {
  backend_.defer(Seconds(1), [weak = weak_from_this()] {
    const auto self = weak.lock();
    if (!self) return;
    std::unique_lock lock(self->mutex_);
    self->forget_expired();
    const bool holds_more = self->release_due_ = self->held_ > 0;
    lock.unlock();
    if (holds_more) self->release_later();
  });
}

void Quarantine::close() {
  const std::lock_guard lock(mutex_);
  retired_.clear();
  held_ = 0;
}

}  // namespace railio::rdma
