#pragma once

#include <memory>

#include "backends/rdma/rail.h"

namespace railio::rdma {

/// A lane on one RC queue pair, with its receives posted. `rail` outlives it. The flow label and
/// the peer's GIDs are for an initiator.
Result<std::unique_ptr<Lane>> make_lane(Rail& rail, const LaneSpec& spec, std::uint32_t flow_label,
                                        std::span<const Gid> peer);

}  // namespace railio::rdma
