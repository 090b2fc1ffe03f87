#include "backends/rdma/deferred_destroy_queue.h"

#include "backends/rdma/errors.h"

namespace railio::rdma {

void DeferredDestroyQueue::enqueue(std::function<int()> attempt, int code) {
  {
    const detail::MutexLock lock(mutex_);
    pending_.push_back(std::move(attempt));
    count_ = pending_.size();
    if (pending_.size() > 1) return;
  }
  backend_.log(LogLevel::error,
               fmt::format("{}: {}; it is counted in Stats::undestroyed until it is gone", device_,
                           call_error("destroying a verbs object", code).message));
  retry_after(Seconds(0.1));
}

void DeferredDestroyQueue::retry_all() {
  std::erase_if(pending_, [](const auto& attempt) { return attempt() == 0; });
  count_ = pending_.size();
}

void DeferredDestroyQueue::retry_after(Seconds delay) {
  backend_.defer(delay, [weak = weak_from_this(), delay] {
    const auto self = weak.lock();
    if (!self) return;
    {
      const detail::MutexLock lock(self->mutex_);
      self->retry_all();
      if (self->pending_.empty()) return;
    }
    self->retry_after(std::min(2 * delay, Seconds(60)));
  });
}

void DeferredDestroyQueue::close() {
  const detail::MutexLock lock(mutex_);
  retry_all();
  if (pending_.empty()) return;
  backend_.log(LogLevel::warning,
               fmt::format("{}: {} verbs objects are left for the kernel to take with the device",
                           device_, pending_.size()));
  pending_.clear();
}

// bnxt_re unmaps a page of a CQ before it asks the kernel, and again at each retry, when the page
// may have been reused. So the CQ gets one attempt, once its queue pair is gone.
void QueuesDeleter::operator()(Queues* queues) const {
  destroy_queue->destroy([&verbs = destroy_queue->verbs(),
                          remaining = *std::unique_ptr<Queues>(queues), result = 0]() mutable {
    if (const int code = remaining.qp != nullptr ? verbs.destroy_qp(remaining.qp) : 0) return code;
    if (remaining.cq != nullptr) result = verbs.destroy_cq(remaining.cq);
    remaining = {};
    return result;
  });
}

}  // namespace railio::rdma
