#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "railio/error.h"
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
  packed,  ///< The source gathers and the destination's owner scatters, through StreamLanes.
};

std::string_view to_string(Path path);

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
};

/// The keys of one region on one rail. Byte `offset` is at `address + offset`, under key number
/// `(phase + offset) / span`. With no keys, the rail cannot serve the region.
struct RailKeys {
  std::uint64_t address = 0;
  std::uint64_t phase = 0;
  std::uint64_t span = 0;
  std::vector<std::uint32_t> keys;
};

/// A backend's hold on a region. It is destroyed on a helper thread, before the backend.
struct Registration {
  virtual ~Registration() = default;

  /// On the direct path, one for each rail: keys for GatherEntry, and keys for peers.
  std::vector<RailKeys> local;
  std::vector<RailKeys> remote;
};

/// Where a lane runs. Sessions with one peer share the lanes of equal routes.
struct Route {
  std::uint32_t rail = 0;
  std::uint32_t peer_rail = 0;
  /// Tells apart lanes between the same two rails.
  std::uint32_t index = 0;

  bool operator==(const Route&) const = default;
};

struct RouteQuery {
  /// The peer's Backend::describe(). It comes from the network: check it.
  ByteView peer;
  /// Counts up with each session, for spreading sessions over the rails.
  std::uint64_t session = 0;
};

struct LaneSpec {
  /// As seen from this end; `rail` has been checked.
  Route route;
  bool initiator = false;
  /// Unique in the engine, and never reused.
  std::uint64_t id = 0;
  unsigned worker = 0;
  /// A new, authenticated connection to the peer, if the backend needs_connection().
  std::unique_ptr<StreamLane> connection;
};

/// A way to reach peers. The engine does all splitting, striping, flow control, deadlines and
/// notification; a backend makes lanes and registers memory. Calls come from any thread, and only
/// register_memory() and open_lane() may block.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual Path path() const = 0;
  /// The names of the local ports. There is at least one, and the list never changes.
  virtual std::vector<std::string> rails() const = 0;
  /// What peers pass to their routes(); at most 8 KiB.
  virtual Bytes describe() const { return {}; }
  /// The lanes that a session should use, or why this backend cannot serve it.
  virtual Result<std::vector<Route>> routes(const RouteQuery& query) const = 0;

  /// The error `unsupported` leaves the region to other backends; any other fails the call.
  virtual Result<std::unique_ptr<Registration>> register_memory(const Memory& /*memory*/) {
    return std::make_unique<Registration>();
  }

  /// Whether each lane starts from a connection to the peer's port.
  virtual bool needs_connection() const { return false; }
  /// A DirectLane or a StreamLane, as path() says. It is destroyed before the backend.
  virtual Result<std::unique_ptr<Lane>> open_lane(LaneSpec spec) = 0;

  /// Descriptors that become readable when an armed lane of `worker` has news.
  virtual std::vector<int> event_fds(unsigned /*worker*/) const { return {}; }
  /// Drains one of those descriptors, and adds the LaneSpec::id of each such lane.
  virtual void take_events(unsigned /*worker*/, int /*fd*/, std::vector<std::uint64_t>& /*lanes*/) {
  }
};

/// What an engine gives a backend when it starts. It outlives the backend.
struct BackendContext {
  Options options;
  /// LaneSpec::worker is below this.
  unsigned workers = 1;
  std::function<void(LogLevel, std::string_view)> log;
  std::function<std::uint64_t()> random;
};

struct BackendFactory {
  /// Peers match backends by this name, and Options::backends selects by it.
  std::string name;
  /// `not_found` says that the node simply has no such hardware. After any other error, sessions
  /// that use a later backend count as fall-backs.
  std::function<Result<std::unique_ptr<Backend>>(const BackendContext&)> create;
};

}  // namespace railio
