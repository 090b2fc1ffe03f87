#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "backends/rdma/verbs.h"
#include "railio/backend.h"

namespace railio::rdma {

/// Destroys one device's verbs objects. Those that the driver will not let go are counted, logged
/// and tried again, until the device is closed, which takes them all. Safe from any thread.
class Custodian : public std::enable_shared_from_this<Custodian> {
 public:
  Custodian(Verbs& verbs, std::string device, const BackendContext& backend)
      : verbs_(verbs), device_(std::move(device)), backend_(backend) {}

  Verbs& verbs() const { return verbs_; }
  /// `attempt` gives 0 or an errno.
  template <class Attempt>
  void destroy(Attempt attempt) noexcept try {
    if (const int code = attempt()) keep(std::move(attempt), code);
  } catch (const std::bad_alloc&) {
    // The object then goes with its device.
    return;
  }
  /// Never waits for a driver call.
  std::size_t undestroyed() const { return count_; }
  /// Just before the device is closed. Nothing is tried after this.
  void close();

 private:
  void keep(std::function<int()> attempt, int code);
  /// With the lock. In the order in which they failed, which has children before their parents.
  void try_again();
  void try_again_later();

  Verbs& verbs_;
  const std::string device_;
  const BackendContext& backend_;
  std::atomic<std::size_t> count_ = 0;
  std::mutex mutex_;
  std::vector<std::function<int()>> left_;
  Seconds delay_{};
};

template <class T, int (Verbs::*Destroy)(T*)>
struct Deleter {
  Custodian* custodian = nullptr;
  void operator()(T* object) const {
    custodian->destroy([&verbs = custodian->verbs(), object] { return (verbs.*Destroy)(object); });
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
  Custodian* custodian = nullptr;
  void operator()(Queues* queues) const;
};
using OwnedQueues = std::unique_ptr<Queues, QueuesDeleter>;

}  // namespace railio::rdma
