#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "railio/doctor.h"
#include "railio/error.h"
#include "railio/export.h"
#include "railio/gpu.h"
#include "railio/lane.h"
#include "railio/log.h"
#include "railio/options.h"
#include "railio/region.h"
#include "railio/types.h"

namespace railio {

/// Who moves the bytes.
enum class Path : std::uint8_t {
  direct,  ///< The NIC does, through DirectLanes.
  packed,  ///< The source gathers and the destination's owner scatters, through any kind of lane.
  mapped,  ///< The destination's owner copies from a mapping of the source, or from its file.
};

RAILIO_API std::string_view to_string(Path path);

/// Memory to register.
struct Memory {
  struct Gpu {
    std::shared_ptr<GpuRuntime> runtime;
    int device = 0;
    /// The engine's own number for this GPU, below limits::gpus.
    unsigned number = 0;
  };

  std::byte* address = nullptr;
  std::size_t size = 0;
  Access access = Access::write;
  /// False if this process may only read it.
  bool writable = true;
  std::optional<Gpu> gpu;
  /// Asks for this rail alone to serve it, and to execute peers' atomics on it.
  std::optional<std::uint32_t> atomic_rail{};
  /// A bit for each rail to register it on. The engine asks again when it needs others.
  std::uint64_t rails = ~std::uint64_t{0};
};

/// A backend's hold on a region. It is destroyed on a helper thread, before the backend.
struct RAILIO_API Registration {
  virtual ~Registration() = default;

  /// On the direct path, one for each rail: keys for GatherEntry, and keys for peers.
  std::vector<RailKeys> local;
  std::vector<RailKeys> remote;
  /// It is as Memory::atomic_rail asked.
  bool atomics = false;
  /// Why some rails cannot serve it.
  std::vector<std::string> lost_rails;
};

/// A local port.
struct RailInfo {
  std::string name;
  /// Its device's address, such as "0000:06:00.0", if it has one. The engine ranks rails by it.
  std::string pci{};
  /// 0 if it is not known.
  double bytes_per_second = 0;
  /// On the direct path, for small requests. With 0, it is taken for a usual NIC.
  double requests_per_second = 0;
  /// Its NUMA node, or -1. It counts only for a device that hwloc does not list as a NIC.
  int numa = -1;
  /// It is no port: its lanes go wherever the control connection does. It is used only while all
  /// other rails have failed.
  bool follows_control = false;
};

/// A local rail and a peer's that may reach each other. The engine chooses among such pairs, and
/// probes those that it takes.
struct RailPair {
  std::uint32_t rail = 0;
  std::uint32_t peer_rail = 0;
  std::uint32_t lanes = 1;
  /// A rail that has such a partner is paired with no other kind.
  bool same_subnet = false;
  /// Of two pairs that are otherwise equal, the one with more is likelier to be one rail.
  std::uint32_t affinity = 0;
};

/// A peer's side of a backend. It comes from the network: check it.
struct PeerRails {
  std::vector<std::string> names;
  /// Its Backend::describe().
  Bytes description;
  /// The IP addresses of the control connection: the peer's end, and this engine's.
  std::string host{};
  std::string local_host{};
};

/// The way that a lane's own connection takes. With no `destination`, that of the control
/// connection.
struct ConnectionEnds {
  std::string interface;
  /// IP addresses.
  std::string source;
  std::string destination;
};

/// Where a lane runs. Sessions with one peer share the lanes of equal routes.
struct Route {
  std::uint32_t rail = 0;
  std::uint32_t peer_rail = 0;
  /// Tells apart lanes between the same two rails.
  std::uint32_t index = 0;
  /// Other than normal only if the initiator's options give it a traffic class or a service level.
  Priority priority = Priority::normal;

  auto operator<=>(const Route&) const = default;
};

struct LaneSpec {
  /// One end's rings of a channel. They outlast the lane.
  struct Rings {
    std::span<std::byte> outbound;
    std::span<std::byte> inbound;
  };

  /// As seen from this end; `rail` has been checked.
  Route route;
  bool initiator = false;
  /// Unique in the engine, and never reused; or 0 for a lane that only passes descriptors.
  std::uint64_t id = 0;
  unsigned worker = 0;
  /// A new, authenticated connection to the peer, if the backend needs_connection().
  std::unique_ptr<StreamLane> connection;
  /// For an initiator, the peer's Backend::describe().
  Bytes peer_description{};
  /// For a SharedLane: the same at both ends.
  std::size_t shared_bytes = 0;
  /// For a DirectLane that carries a channel. Both of its ends write.
  std::optional<Rings> rings{};
  /// For a DirectLane that can carry the control connection. It need not reach any region.
  bool only_messages = false;
};

/// What one call of Backend::take_events() found. Lanes go by their LaneSpec::id.
struct BackendNews {
  struct FailedLane {
    std::uint64_t lane = 0;
    Error error;
  };
  /// With `down`, all the rail's lanes are closed. Without, those that had failed are tried again.
  struct RailChange {
    std::uint32_t rail = 0;
    std::optional<Error> down;
    /// It says nothing of whether the port is up.
    bool only_addresses = false;
  };

  /// Armed lanes of this worker that have something to reap.
  std::vector<std::uint64_t> lanes;
  /// These may be about any worker's lanes.
  std::vector<FailedLane> failed_lanes;
  std::vector<RailChange> rails;
  /// It will give nothing more, and should not be watched.
  bool descriptor_ended = false;
};

/// A way to reach peers. The engine does all splitting, striping, flow control, deadlines and
/// notification; a backend makes lanes and registers memory. Calls come from any thread, and only
/// describe(), register_memory() and open_lane() may block.
class RAILIO_API Backend {
 public:
  virtual ~Backend() = default;

  /// `direct` for DirectLanes, and otherwise `packed`. The engine adds the other paths by itself.
  virtual Path path() const = 0;
  /// At most limits::rails of them. The list only grows, and a RailChange reports each addition. A
  /// rail that has an earlier one's name replaces that.
  virtual std::vector<RailInfo> rails() const = 0;
  /// For a backend that starts with no rail, and may gain some: as BackendFactory::create's error.
  virtual std::optional<Error> why_no_rails() const { return std::nullopt; }
  /// What peers get in PeerRails; at most 8 KiB. It is asked again after a RailChange.
  virtual Bytes describe() const { return {}; }
  /// All the pairs that could carry lanes, or why there is none.
  virtual Result<std::vector<RailPair>> pairs(const PeerRails& peer) const = 0;

  /// The error `unsupported` leaves the region to other backends; any other fails the call.
  virtual Result<std::unique_ptr<Registration>> register_memory(const Memory& /*memory*/) {
    return std::make_unique<Registration>();
  }

  /// Whether each lane starts from a connection to the peer's port.
  virtual bool needs_connection() const { return false; }
  /// For such a backend, and a route of one of its pairs.
  virtual Result<ConnectionEnds> connection_for(Route /*route*/, const PeerRails& /*peer*/) const {
    return ConnectionEnds();
  }
  /// Whether its lanes are SharedLanes. That it does not reach a peer is no fault, and no
  /// fall-back.
  virtual bool shares_memory() const { return false; }
  /// A DirectLane or a StreamLane as path() says, or a SharedLane. It is destroyed before the
  /// backend. The error `not_found`, here or from connect(), says that it will never reach this
  /// peer.
  virtual Result<std::unique_ptr<Lane>> open_lane(LaneSpec spec) = 0;

  /// Descriptors that become readable when there is news for `worker`.
  virtual std::vector<int> event_fds(unsigned /*worker*/) const { return {}; }
  /// Reads a bounded batch from one of those descriptors.
  virtual void take_events(unsigned /*worker*/, int /*fd*/, BackendNews& /*news*/) {}

  /// For Stats::undestroyed.
  virtual std::uint64_t undestroyed() const { return 0; }
};

/// What an engine gives a backend when it starts. It outlives the backend.
struct BackendContext {
  Options options;
  /// LaneSpec::worker is below this.
  unsigned workers = 1;
  std::function<void(LogLevel, std::string_view)> log;
  std::function<std::uint64_t()> random;
  std::function<std::chrono::steady_clock::time_point()> now;
  /// Runs a task on a helper thread after a time, unless the engine is closing by then. Call it
  /// only where blocking is allowed.
  std::function<void(Seconds, std::function<void()>)> defer;
  /// While it starts, for each device or port that it passes over.
  std::function<void(const std::string& name, const Error& why)> skip;
  /// Runs tasks that may block side by side, and returns when all have ended.
  std::function<void(std::span<const std::function<void()>>)> run_all{};
};

struct BackendFactory {
  /// Peers match backends by this name, and Options::backends selects by it.
  std::string name;
  /// `not_found` says that the node simply has no such hardware. After any other error, sessions
  /// that use a later backend count as fall-backs.
  std::function<Result<std::unique_ptr<Backend>>(const BackendContext&)> create;
  /// Optional: its part of check_node(). `gpu` is null on a node that has none.
  std::function<std::vector<Finding>(const BackendContext&, const std::shared_ptr<GpuRuntime>& gpu)>
      examine{};
};

}  // namespace railio
