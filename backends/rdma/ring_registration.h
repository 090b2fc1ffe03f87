#pragma once

#include <vector>

#include "backends/rdma/memory.h"
#include "backends/rdma/queue_pair.h"

namespace railio::rdma {

/// A channel's rings as registered on one lane's device. Each has MRs of its own, so the peer's
/// keys reach the inbound ring and nothing else. With windows, they also serve this lane alone.
class RingRegistration {
 public:
  static Result<RingRegistration> create(Device& device, LaneSpec::Rings rings);

  /// Binds any windows, on a connected queue pair on which nothing else can complete yet. May
  /// block.
  Status bind(QueuePair& pair);
  RingKeys keys() const { return {outbound_.local, inbound_.remote}; }

 private:
  DeviceMemory outbound_;
  DeviceMemory inbound_;
  /// One for each of the inbound MRs, or none. They are destroyed before the MRs.
  std::vector<OwnedMw> windows_;
};

}  // namespace railio::rdma
