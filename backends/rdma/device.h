#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "backends/rdma/quarantine.h"
#include "engine/base/mutex.h"
#include "engine/base/unique_fd.h"
#include "railio/backend.h"

namespace railio::rdma {

/// An open NIC: the one context and protection domain that all its lanes and regions share, and a
/// completion channel for each worker. Safe from any thread.
class Device : public std::enable_shared_from_this<Device> {
 public:
  /// Queue-pair limits learned by trial. No attribute tells the inline size, and some
  /// devices refuse the depth that they advertise.
  struct QpLimits {
    std::uint32_t depth = ~0U;
    std::uint32_t inline_bytes = ~0U;
    /// Outstanding READs that one queue pair may serve.
    std::uint32_t reads = ~0U;
  };

  static Result<std::shared_ptr<Device>> open(std::shared_ptr<Verbs> verbs, ibv_device& device,
                                              const BackendContext& backend);

  ~Device();

  const std::string& name() const { return name_; }
  /// As DeviceFiles has it.
  const std::string& file() const { return file_; }
  Verbs& verbs() const { return *verbs_; }
  const BackendContext& backend() const { return backend_; }
  const Options& options() const { return backend_.options; }
  DeferredDestroyQueue* destroy_queue() const { return destroy_queue_.get(); }
  Quarantine& quarantine() const { return *quarantine_; }
  ibv_context* context() const { return context_; }
  ibv_pd* pd() const { return pd_.get(); }
  /// As advertised, but for limits that are known to be overstated.
  const ibv_device_attr& attributes() const { return attributes_; }
  bool is_soft_roce() const { return attributes_.vendor_id == 0xffffff; }
  /// What is known to be wrong with its firmware, if anything.
  std::optional<Error> firmware_bug() const;
  bool has_atomics() const { return attributes_.atomic_cap != IBV_ATOMIC_NONE; }
  ibv_comp_channel* channel(unsigned worker) const { return channels_[worker].get(); }

  /// Holds a region's MRs until the result is dropped, or until the device closes before that.
  std::shared_ptr<void> keep(std::vector<OwnedMr> mrs);

  QpLimits qp_limits() const;
  void lower_qp_limits(QpLimits qp_limits);

  /// Returns false if the device was marked already.
  bool mark_removed() { return !removed_.exchange(true); }
  bool is_marked_removed() const { return removed_; }
  /// True only at the first call with this subject, so that each is logged once.
  bool should_log_once(std::string_view subject);
  /// Queries the device too, since the event may not have been read yet.
  bool is_removed() const;

 private:
  Device(std::shared_ptr<Verbs> verbs, const ibv_device& device, const BackendContext& backend)
      : backend_(backend), name_(device.name), file_(device.dev_name), verbs_(std::move(verbs)) {}

  Status start(ibv_device& device);
  Status check_firmware() const;
  void correct_limits();

  const BackendContext& backend_;
  const std::string name_;
  const std::string file_;
  ibv_device_attr attributes_{};
  mutable detail::Mutex mutex_;
  QpLimits qp_limits_ RAILIO_GUARDED_BY(mutex_);
  std::set<std::string, std::less<>> logged_ RAILIO_GUARDED_BY(mutex_);

  std::list<std::vector<OwnedMr>> kept_ RAILIO_GUARDED_BY(mutex_);
  std::atomic<bool> removed_ = false;

  std::shared_ptr<Verbs> verbs_;
  std::shared_ptr<DeferredDestroyQueue> destroy_queue_ =
      std::make_shared<DeferredDestroyQueue>(*verbs_, name_, backend_);
  std::shared_ptr<Quarantine> quarantine_ = std::make_shared<Quarantine>(backend_);
  ibv_context* context_ = nullptr;
  OwnedPd pd_;
  std::vector<OwnedChannel> channels_;
  std::vector<detail::CloseInChild> descriptors_;
};

}  // namespace railio::rdma
