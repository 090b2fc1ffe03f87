#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backends/rdma/device.h"
#include "backends/rdma/gid.h"
#include "backends/rdma/memory.h"

namespace railio::rdma {

/// What a link flap can change.
struct PortState {
  ibv_port_attr attributes{};
  /// Those that may be used, best first. There is at least one.
  std::vector<Gid> gids;

  bool is_roce() const { return attributes.link_layer == IBV_LINK_LAYER_ETHERNET; }
};

/// One port of a device. It caches no state that can change. Safe from any thread.
struct Port {
  static constexpr std::size_t scratch_bytes = 4096;

  std::shared_ptr<Device> device;
  std::uint8_t number = 1;
  /// The device's, with ":<number>" if that has several ports.
  std::string name;
  GidRules rules;
  std::uint8_t traffic_class = 0;
  /// The source and the destination of probe writes. Its contents are never used.
  std::shared_ptr<PinnedBuffer> scratch{};

  /// It is an error if the port is not active.
  Result<ibv_port_attr> attributes() const;
  Result<std::vector<Gid>> gid_table(const ibv_port_attr& attributes) const;
  Result<PortState> state() const;
  /// Its usable GIDs, even if it is down.
  Result<std::vector<Gid>> gids() const;
  /// The port's speed, summed over the members of a bond; 0 if it is not known.
  double bytes_per_second(const Gid& gid) const;
};

}  // namespace railio::rdma
