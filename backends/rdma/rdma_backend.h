#pragma once

#include <functional>
#include <memory>

#include "backends/rdma/verbs.h"
#include "railio/backend.h"

namespace railio::rdma {

BackendFactory backend_factory(std::function<Result<std::shared_ptr<Verbs>>()> load_verbs);

}  // namespace railio::rdma
