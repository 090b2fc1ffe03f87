#pragma once

#include <cstddef>
#include <memory>

#include "railio/error.h"

namespace railio::detail {

struct HostMemory {
  /// This process may write all of it.
  bool writable = true;
  /// Some of it is mapped from an AMD GPU's driver, and so may be the GPU's own memory.
  bool from_gpu_driver = false;
  /// Some of it is mapped from a file that can shrink.
  bool from_file = false;
};

/// It is an error if this process cannot read the range, which would otherwise show as a crash at
/// the first transfer.
Result<HostMemory> inspect_host_memory(const void* address, std::size_t size);

/// Whole pages of zeros, which cost nothing until they are used.
Result<std::shared_ptr<std::byte>> allocate_pages(std::size_t size);

}  // namespace railio::detail
