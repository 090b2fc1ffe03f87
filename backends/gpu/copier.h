#pragma once

#include <vector>

#include "backends/gpu/device_objects.h"

namespace railio::gpu {

/// Copiers that share one stream and run the kernel in `module`. The caller has entered the device.
Result<std::vector<std::unique_ptr<GpuCopier>>> make_kernel_copiers(const DeviceObjects& device,
                                                                    Object module,
                                                                    GpuCopierSpec spec);

}  // namespace railio::gpu
