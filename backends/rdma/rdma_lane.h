#pragma once

#include <memory>

#include "backends/rdma/rail.h"

namespace railio::rdma {

/// A lane on one RC queue pair, with its receives posted. `rail` outlives it.
Result<std::unique_ptr<Lane>> make_lane(const Rail& rail, const BackendContext& backend,
                                        const LaneSpec& spec);

}  // namespace railio::rdma
