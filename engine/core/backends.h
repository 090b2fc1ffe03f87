#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "control/messages.h"
#include "control/network.h"
#include "engine/core/transfer_meter.h"
#include "engine/lanes/lane_driver.h"
#include "engine/lanes/pace.h"
#include "railio/backend.h"

namespace railio::detail {

/// A backend that the options allow, whether or not it started.
struct BackendSlot {
  std::string name;
  /// Null if it did not start, and `unavailable` says why.
  std::unique_ptr<Backend> backend;
  std::optional<Error> unavailable;
  Path path = Path::packed;
  bool needs_connection = false;
  bool shares_memory = false;
  std::vector<RailInfo> rails;
  std::vector<RailCounters> counters;
  /// For each rail too, and guarded by the engine's lock.
  std::vector<PathCounters> paths;
  std::vector<bool> is_down;

  /// The backend's pairs with a peer's offer of it, checked.
  Result<std::vector<RailPair>> pairs(const control::BackendOffer& offer) const;
  control::BackendOffer offer() const;
  /// `patience_factor` stretches the time that makes a stall.
  Pace::Limits pace_limits(const Options& options, unsigned patience_factor) const;
  /// Makes a lane and checks that it is of the backend's kind. Shared memory comes as a StreamLane,
  /// unless `spec` has a size for it. May block.
  Result<std::unique_ptr<Lane>> open_lane(LaneSpec spec) const;
  /// A lane that only passes descriptors, and that no worker runs. May block.
  Result<std::unique_ptr<SharedLane>> open_for_descriptors(bool initiator,
                                                           Bytes peer_description) const;
};

/// Those that the option `backends` lets in, and the first of each name.
Result<std::vector<BackendFactory>> allowed_backends(const std::vector<BackendFactory>& factories,
                                                     const Options& options);

/// In order of preference. At least one has started.
Result<std::vector<BackendSlot>> start_backends(const std::vector<BackendFactory>& factories,
                                                const BackendContext& context);

std::vector<std::string> rail_names(std::span<const BackendSlot> slots);

/// A connection that has left the control plane, as a backend takes it.
std::unique_ptr<StreamLane> as_lane(std::unique_ptr<control::Stream> stream);

/// A lane that BackendSlot::open_lane() made, as what its path says it is.
template <class Kind>
std::unique_ptr<Kind> lane_as(std::unique_ptr<Lane> lane) {
  return std::unique_ptr<Kind>(static_cast<Kind*>(lane.release()));
}

/// Connects a lane, and checks the limits that it states then. May block.
Status connect_lane(Lane& lane, ByteView peer_address);

}  // namespace railio::detail
