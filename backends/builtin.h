#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "engine/base/tracer.h"
#include "railio/backend.h"
#include "railio/error.h"

namespace railio::detail {

/// In order of preference.
std::vector<BackendFactory> builtin_backends();

/// Each call of the result gives the GPU runtimes that the process has loaded by then.
std::function<std::vector<std::shared_ptr<GpuRuntime>>()> loaded_gpu_runtimes();

/// "roctx" or "nvtx", in any case.
Result<Tracer> load_tracer(std::string_view name);

}  // namespace railio::detail
