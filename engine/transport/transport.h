#pragma once

#include <deque>

#include "control/messages.h"
#include "engine/base/available.h"
#include "engine/memory/locality.h"
#include "engine/ring/ring_stream.h"
#include "engine/transport/rail_table.h"
#include "engine/transport/rate_estimator.h"
#include "topology/ranking.h"

namespace railio::detail {

class DataPath;
class LanePath;

/// A lane, as the kind that its backend makes. One of the three owners is set.
struct AnyLane {
  std::unique_ptr<DirectLane> direct{};
  std::unique_ptr<StreamLane> stream{};
  /// The same as `stream`, if that runs in shared memory.
  RingStream* ring = nullptr;
  std::unique_ptr<SharedLane> shared{};

  Lane* get() const {
    return direct ? direct.get() : stream ? static_cast<Lane*>(stream.get()) : shared.get();
  }
  /// Connects it, and checks the limits that it states then. May block.
  Status connect(ByteView peer_address) const;
};

/// A backend that the options allow, whether or not it started, with its rails and its paths.
struct Transport {
  /// Its position among the engine's transports.
  std::size_t index = 0;
  std::string name;
  /// Null if it did not start.
  std::unique_ptr<Backend> backend;
  /// Set if it had no rail when the engine started.
  std::optional<Unavailable> absence;
  /// Its lanes are DirectLanes: a peer's NIC reaches memory without this engine seeing it.
  bool is_one_sided = false;
  bool needs_connection = false;
  bool shares_memory = false;
  RailTable rails;
  /// What each rail costs memory of no known place, such as a channel's rings.
  topology::Costs default_costs;
  /// The paths that it serves. The first is `lane_path`, and later ones are preferred.
  std::vector<DataPath*> paths;
  LanePath* lane_path = nullptr;

  /// The backend's pairs with a peer's offer of it, checked.
  Result<std::vector<RailPair>> pairs(const PeerRails& peer) const;
  /// Why it has no rail now, or null.
  const Unavailable* unavailable() const {
    return absence && rails.size() == 0 ? &*absence : nullptr;
  }
  topology::Costs costs(const Locality& locality, const MemoryLocation& location) const;
  /// `description` is the backend's, which may block.
  control::BackendOffer offer(Bytes description) const;
  /// Whether a priority has a class of its own in the network, and so needs lanes of its own.
  bool has_lanes_for(Priority priority, const Options& options) const;
  LaneWindow::Limits window_limits(const Options& options) const;
  /// `stall_factor` stretches the stall timeout. With `has_other_links`, lanes between other rails
  /// share the lane's work, and could take it over.
  RateEstimator::Limits rate_limits(const Options& options, unsigned stall_factor,
                                    bool has_other_links = false) const;
  /// Shared memory comes as a stream, unless `spec` has a size for it. May block.
  Result<AnyLane> open_lane(LaneSpec spec) const;
  /// A lane that only passes descriptors, and that no worker runs. May block.
  Result<std::unique_ptr<SharedLane>> open_for_descriptors(bool initiator,
                                                           Bytes peer_description) const;
};

/// In order of preference.
using Transports = std::deque<Transport>;

/// The one that has started under this name, or an error that names what was asked for.
Result<const Transport*> find_transport(const Transports& transports, const std::string& name);
/// The same for a peer's request for a lane, which has come on a connection of its own or not.
Result<const Transport*> check_lane_request(const Transports& transports,
                                            const std::string& backend, RailId rail,
                                            bool has_connection);
std::vector<std::string> rail_names(const Transports& transports);

/// Those that the option `backends` lets in, and the first of each name.
Result<std::vector<BackendFactory>> allowed_backends(const std::vector<BackendFactory>& factories,
                                                     const Options& options);

/// At least one has started if it succeeds.
Status start_transports(const std::vector<BackendFactory>& factories, const BackendContext& context,
                        Transports& transports);

}  // namespace railio::detail
