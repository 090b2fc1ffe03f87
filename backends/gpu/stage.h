#pragma once

#include <vector>

#include "backends/gpu/device_objects.h"

namespace railio::gpu {

/// Stages that share one stream and run the kernel in `module`. The caller has entered the device.
Result<std::vector<std::unique_ptr<GpuStage>>> make_kernel_stages(const DeviceObjects& device,
                                                                  Object module, std::size_t count,
                                                                  std::size_t bytes,
                                                                  unsigned blocks);

}  // namespace railio::gpu
