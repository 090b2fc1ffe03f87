#pragma once

#include <cstddef>
#include <memory>

#include "engine/base/unique_fd.h"
#include "railio/error.h"

namespace railio::detail {

/// Zeroed host memory that other processes can map, but neither write, resize nor punch holes in.
/// It has a file of its own, so a mapping shows nothing else.
struct SharedMemory {
  /// The name of its file in /proc/self/maps, after "/memfd:".
  static constexpr const char* file_name = "railio-region";

  /// All of its pages are taken at once, and are huge ones where the system allows.
  static Result<SharedMemory> allocate(std::size_t size);

  std::shared_ptr<std::byte> bytes;
  std::size_t size = 0;
  /// Null before Linux 5.1, which cannot seal a file that its owner has mapped.
  std::shared_ptr<const UniqueFd> file;
};

/// Maps the first `size` bytes of a peer's SharedMemory::file, for reading.
Result<std::shared_ptr<std::byte>> map_shared_memory(const UniqueFd& file, std::size_t size);

}  // namespace railio::detail
