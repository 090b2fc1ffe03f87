#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "backends/rdma/quarantine.h"
#include "control/fork.h"
#include "railio/backend.h"

namespace railio::rdma {

/// An open NIC: the one context and protection domain that all its lanes and regions share, and a
/// completion channel for each worker. Safe from any thread.
class Device {
 public:
  /// The most that the device has turned out to grant. No attribute tells the inline size, and some
  /// devices refuse the depth that they advertise.
  struct Grants {
    std::uint32_t depth = 0;
    std::uint32_t inline_bytes = 0;
    /// Outstanding READs that one queue pair may serve.
    std::uint32_t reads = 0;
  };

  static Result<std::shared_ptr<Device>> open(std::shared_ptr<Verbs> verbs, ibv_device& device,
                                              const BackendContext& backend);

  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  const std::string& name() const { return name_; }
  Verbs& verbs() const { return *verbs_; }
  Custodian* custodian() const { return custodian_.get(); }
  Quarantine& quarantine() const { return *quarantine_; }
  ibv_context* context() const { return context_; }
  ibv_pd* pd() const { return pd_.get(); }
  /// With its limits lowered to those that are known to hold.
  const ibv_device_attr& attributes() const { return attributes_; }
  bool is_soft_roce() const { return attributes_.vendor_id == 0xffffff; }
  /// What is known to be wrong with its firmware, if anything.
  std::optional<Error> firmware_fault() const;
  bool has_atomics() const { return attributes_.atomic_cap != IBV_ATOMIC_NONE; }
  ibv_comp_channel* channel(unsigned worker) const { return channels_[worker].get(); }

  Grants grants() const;
  void lower_grants(Grants grants);

  /// Says whether that is news.
  bool mark_removed() { return !removed_.exchange(true); }
  /// True only at the first call with this subject, so that each is logged once.
  bool is_news(std::string_view subject);
  /// It asks the device too, since the event may not have been read yet.
  bool is_removed() const;

 private:
  Device() = default;

  void correct_limits(const BackendContext& backend);

  std::string name_;
  ibv_device_attr attributes_{};
  mutable std::mutex mutex_;
  Grants grants_;
  std::set<std::string, std::less<>> logged_;

  std::atomic<bool> removed_ = false;

  std::shared_ptr<Verbs> verbs_;
  std::shared_ptr<Custodian> custodian_;
  std::shared_ptr<Quarantine> quarantine_;
  ibv_context* context_ = nullptr;
  OwnedPd pd_;
  std::vector<OwnedChannel> channels_;
  std::vector<control::CloseInChild> descriptors_;
};

}  // namespace railio::rdma
