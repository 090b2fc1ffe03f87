#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "control/network.h"
#include "engine/lanes/lane_driver.h"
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
  std::vector<std::string> rails;
  std::vector<RailCounters> counters;

  /// Makes a lane and checks that it is of the backend's kind. May block.
  Result<std::unique_ptr<Lane>> open_lane(LaneSpec spec) const;
};

/// In order of preference. At least one has started.
Result<std::vector<BackendSlot>> start_backends(const std::vector<BackendFactory>& factories,
                                                const BackendContext& context);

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
