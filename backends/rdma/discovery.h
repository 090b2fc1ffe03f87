#pragma once

#include <memory>
#include <vector>

#include "backends/rdma/device.h"

namespace railio::rdma {

/// The ports to use: those that the option `nics` names, in its order, or else all that can serve,
/// by name. A named one that cannot serve is an error; any other is skipped, and the reason logged.
Result<std::vector<Port>> discover_ports(const std::shared_ptr<Verbs>& verbs,
                                         const BackendContext& backend);

}  // namespace railio::rdma
