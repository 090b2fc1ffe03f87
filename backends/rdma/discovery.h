#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backends/rdma/port.h"
#include "backends/rdma/verbs.h"
#include "engine/base/nic_lists.h"
#include "railio/backend.h"

namespace railio::rdma {

using detail::is_allowed;

/// A port, or a device that does not open.
struct FoundPort {
  std::string name;
  Result<Port> port;
};

/// The ports that the options `nics` and `exclude_nics` allow, sorted by name. The others are
/// reported to BackendContext::skip. After the start, `open` names the devices to pass over, and
/// nothing is reported.
Result<std::vector<FoundPort>> find_ports(const std::shared_ptr<Verbs>& verbs,
                                          const BackendContext& backend,
                                          const std::set<std::string>* open = nullptr);
/// A usable port, and its state at discovery.
struct UsablePort {
  Port port;
  PortState state;
};

/// Checks that a queue pair can be created, and allocates the port's scratch memory.
Result<UsablePort> prepare_port(Port port);
inline bool may_become_usable(const Error& refusal) {
  return refusal.code != ErrorCode::unsupported;
}

struct Discovery {
  std::vector<UsablePort> usable;
  /// Those that may become usable.
  std::vector<Port> unready;
  /// Set if none is usable.
  std::optional<Error> why_none;
};

/// The ports to use. It is an error if an entry of `nics` matches no usable port. Other
/// unusable ports are skipped.
Result<Discovery> discover_ports(const std::shared_ptr<Verbs>& verbs,
                                 const BackendContext& backend);

/// The RDMA backend's part of check_node(). `gpu` may be null.
std::vector<Finding> examine(const Result<std::shared_ptr<Verbs>>& verbs,
                             const BackendContext& backend, const std::shared_ptr<GpuRuntime>& gpu);

}  // namespace railio::rdma
