#pragma once

#include <array>

#include "backends/gpu/device_objects.h"

namespace railio::gpu {

/// Of test_kernels.cu.
const KernelCode& test_kernel_code();

/// Each argument has the type that the kernel takes. The caller has entered the device.
template <class... Arguments>
Status launch(const DeviceObjects& device, void* function, unsigned blocks, unsigned threads,
              void* stream, Arguments... arguments) {
  std::array<void*, sizeof...(Arguments)> places = {&arguments...};
  return device.vendor().check(device.calls().launch(function, blocks, 1, 1, threads, 1, 1, 0,
                                                     stream, places.data(), nullptr),
                               "launching a kernel");
}

}  // namespace railio::gpu
