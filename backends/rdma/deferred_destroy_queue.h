#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "backends/rdma/verbs.h"
#include "engine/base/mutex.h"
#include "railio/backend.h"

namespace railio::rdma {

/// Destroys one device's verbs objects. Those that the driver refuses to destroy are counted,
/// logged and retried until the device is closed, which frees them all. Safe from any thread.
class DeferredDestroyQueue : public std::enable_shared_from_this<DeferredDestroyQueue> {
 public:
  DeferredDestroyQueue(Verbs& verbs, std::string device, const BackendContext& backend)
      : verbs_(verbs), device_(std::move(device)), backend_(backend) {}

  Verbs& verbs() const { return verbs_; }
  /// `attempt` returns 0 or an errno.
  template <class Attempt>
  void destroy(Attempt attempt) noexcept try {
    if (const int code = attempt()) enqueue(std::move(attempt), code);
  } catch (const std::bad_alloc&) {
    // Closing the device then frees the object.
    return;
  }
  /// Never waits for a driver call.
  std::size_t undestroyed() const { return count_; }
  /// Makes the last attempt, just before the device is closed.
  void close();

 private:
  void enqueue(std::function<int()> attempt, int code);
  /// Goes in the order of failure, which has children before their parents.
  void retry_all() RAILIO_REQUIRES(mutex_);
  void retry_after(Seconds delay);

  Verbs& verbs_;
  const std::string device_;
  const BackendContext& backend_;
  std::atomic<std::size_t> count_ = 0;
  detail::Mutex mutex_;
  std::vector<std::function<int()>> pending_ RAILIO_GUARDED_BY(mutex_);
};

template <class T, int (Verbs::*Destroy)(T*)>
struct Deleter {
  DeferredDestroyQueue* destroy_queue = nullptr;
  void operator()(T* object) const {
    destroy_queue->destroy(
        [&verbs = destroy_queue->verbs(), object] { return (verbs.*Destroy)(object); });
  }
};

/// Owns one verbs object.
template <class T, int (Verbs::*Destroy)(T*)>
using Owned = std::unique_ptr<T, Deleter<T, Destroy>>;

using OwnedPd = Owned<ibv_pd, &Verbs::dealloc_pd>;
using OwnedMr = Owned<ibv_mr, &Verbs::dereg_mr>;
using OwnedMw = Owned<ibv_mw, &Verbs::dealloc_mw>;
using OwnedChannel = Owned<ibv_comp_channel, &Verbs::destroy_comp_channel>;

/// A completion queue, and its one queue pair if that exists.
struct Queues {
  ibv_cq* cq = nullptr;
  ibv_qp* qp = nullptr;
};

struct QueuesDeleter {
  DeferredDestroyQueue* destroy_queue = nullptr;
  void operator()(Queues* queues) const;
};
using OwnedQueues = std::unique_ptr<Queues, QueuesDeleter>;

}  // namespace railio::rdma
