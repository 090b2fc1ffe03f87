#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "railio/backend.h"

namespace railio::detail {

/// In order of preference.
std::vector<BackendFactory> builtin_backends();

/// Each call of the result gives the GPU runtimes that the process has loaded by then.
std::function<std::vector<std::shared_ptr<GpuRuntime>>()> loaded_gpu_runtimes();

}  // namespace railio::detail
