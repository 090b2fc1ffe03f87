#pragma once

#include <memory>
#include <vector>

#include "backends/rdma/verbs.h"
#include "railio/backend.h"

namespace railio::rdma {

/// The RDMA backend's part of check_node(). `gpu` may be null.
std::vector<Finding> examine(const Result<std::shared_ptr<Verbs>>& verbs,
                             const BackendContext& backend, const std::shared_ptr<GpuRuntime>& gpu);

}  // namespace railio::rdma
