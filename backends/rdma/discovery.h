#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backends/rdma/port.h"

namespace railio::rdma {

/// A port, or a device that does not open.
struct FoundPort {
  std::string name;
  Result<Port> port;
};

/// All that libibverbs lists and the options `nics` and `exclude_nics` let in, by name. Those that
/// they keep out are reported to BackendContext::skip.
Result<std::vector<FoundPort>> find_ports(const std::shared_ptr<Verbs>& verbs,
                                          const BackendContext& backend);
bool is_allowed(const std::string& rail, const Options& options);

/// A port that can serve, as it was when it was found.
struct ServingPort {
  Port port;
  PortState state;
};

/// Gives it its scratch memory, and tries a queue pair.
Result<ServingPort> put_in_service(Port port, const BackendContext& backend);

/// The ports to use. It is an error if an entry of `nics` names none that can serve; any other that
/// cannot is skipped.
Result<std::vector<ServingPort>> discover_ports(const std::shared_ptr<Verbs>& verbs,
                                                const BackendContext& backend);

}  // namespace railio::rdma
