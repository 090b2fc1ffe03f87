#pragma once

#include <memory>

#include "backends/gpu/device_objects.h"

/// GPU memory between processes. An ordinary allocation goes by an IPC handle. Virtual memory,
/// which PyTorch's expandable segments are, has none, and goes by a descriptor or a fabric handle
/// for each of its parts. The caller has entered the device.
namespace railio::gpu {

Result<GpuShare> share_allocation(Vendor& vendor, const void* start);
std::unique_ptr<GpuMapping> make_mapping(const DeviceObjects& device, std::uint64_t bytes);

/// GpuRuntime::reach().
Status enable_access(const DeviceObjects& device, const void* address, std::size_t size);

}  // namespace railio::gpu
