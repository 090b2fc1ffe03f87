#include "backends/rdma/custodian.h"

#include "backends/rdma/diagnosis.h"

namespace railio::rdma {

void Custodian::keep(std::function<int()> attempt, int code) {
  {
    const std::lock_guard lock(mutex_);
    left_.push_back(std::move(attempt));
    count_ = left_.size();
    if (left_.size() > 1) return;
    delay_ = Seconds(0.1);
  }
  backend_.log(LogLevel::error,
               fmt::format("{}: {}; it is counted in Stats::undestroyed until it is gone", device_,
                           call_error("destroying a verbs object", code).message));
  try_again_later();
}

void Custodian::try_again() {
  std::erase_if(left_, [](const auto& attempt) { return attempt() == 0; });
  count_ = left_.size();
}

void Custodian::try_again_later() {
  std::unique_lock lock(mutex_);
  const Seconds delay = std::exchange(delay_, std::min(2 * delay_, Seconds(60)));
  lock.unlock();
  backend_.defer(delay, [weak = weak_from_this()] {
    const auto self = weak.lock();
    if (!self) return;
    std::unique_lock guard(self->mutex_);
    self->try_again();
    if (self->left_.empty()) return;
    guard.unlock();
    self->try_again_later();
  });
}

void Custodian::close() {
  const std::lock_guard lock(mutex_);
  try_again();
  if (left_.empty()) return;
  backend_.log(LogLevel::warning,
               fmt::format("{}: {} verbs objects are left for the kernel to take with the device",
                           device_, left_.size()));
  left_.clear();
}

// bnxt_re unmaps a page of a completion queue before it asks the kernel, and again at each further
// try, when that page may be someone else's. So there is one try, and only once it can succeed.
void QueuesDeleter::operator()(Queues* queues) const {
  custodian->destroy(
      [&verbs = custodian->verbs(), left = *std::unique_ptr<Queues>(queues), result = 0]() mutable {
        if (const int code = left.qp != nullptr ? verbs.destroy_qp(left.qp) : 0) return code;
        if (left.cq != nullptr) result = verbs.destroy_cq(left.cq);
        left = {};
        return result;
      });
}

}  // namespace railio::rdma
