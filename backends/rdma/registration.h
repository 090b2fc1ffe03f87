#pragma once

#include <deque>

#include "backends/rdma/rail.h"

namespace railio::rdma {

/// Backend::register_memory(), on all the rails that can. Those that cannot have no keys.
Result<std::unique_ptr<Registration>> register_on_rails(std::deque<Rail>& rails,
                                                        const Memory& memory);

}  // namespace railio::rdma
