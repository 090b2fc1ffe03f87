#pragma once

#include <memory>
#include <vector>

#include "backends/gpu/vendor.h"

namespace railio::gpu {

/// The GPU runtime contract, written once over either vendor.
std::shared_ptr<GpuRuntime> make_runtime(std::shared_ptr<Vendor> vendor);

Result<detail::Symbols> load_hip();
Result<detail::Symbols> load_hiprtc();
Result<detail::Symbols> load_cuda();
Result<detail::Symbols> load_nvrtc();

/// Loads HIP or CUDA, whichever has a device.
Result<std::shared_ptr<Vendor>> load_any_vendor();

/// Each call of the result gives the runtimes whose libraries the process has loaded by then. A
/// process without one has no GPU memory, and is spared the cost of starting one.
std::function<std::vector<std::shared_ptr<GpuRuntime>>()> loaded_runtimes();

}  // namespace railio::gpu
