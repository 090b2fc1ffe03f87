#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "backends/rdma/verbs.h"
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
  };

  static Result<std::shared_ptr<Device>> open(std::shared_ptr<Verbs> verbs, ibv_device& device,
                                              const BackendContext& backend);

  const std::string& name() const { return name_; }
  Verbs& verbs() const { return *verbs_; }
  ibv_context* context() const { return context_.get(); }
  ibv_pd* pd() const { return pd_.get(); }
  const ibv_device_attr& attributes() const { return attributes_; }
  ibv_comp_channel* channel(unsigned worker) const { return channels_[worker].get(); }

  Grants grants() const;
  void lower_grants(Grants grants);

 private:
  Device() = default;

  std::string name_;
  ibv_device_attr attributes_{};
  mutable std::mutex mutex_;
  Grants grants_;

  // Destroyed from the bottom up.
  std::shared_ptr<Verbs> verbs_;
  OwnedContext context_;
  OwnedPd pd_;
  std::vector<OwnedChannel> channels_;
};

/// An active port, and the address that it goes by.
struct Port {
  std::shared_ptr<Device> device;
  std::uint8_t number = 1;
  /// The device's, with ":<number>" if that has several ports.
  std::string name;
  ibv_port_attr attributes{};
  ibv_gid_entry gid{};

  static Result<Port> open(std::shared_ptr<Device> device, std::uint8_t number,
                           const Options& options);

  bool is_roce() const { return attributes.link_layer == IBV_LINK_LAYER_ETHERNET; }
};

}  // namespace railio::rdma
