#pragma once

#include <sys/uio.h>

#include <cstddef>
#include <memory>
#include <span>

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

/// Faults the range in, if the kernel can, unless its middle is in memory already.
void populate_pages(std::byte* address, std::size_t size, bool for_writing);
/// The size of the pages at an address: more than usual only in hugetlbfs. 0 if it is not known.
std::size_t page_bytes_at(const void* address);

/// Whole pages of zeros, which cost nothing until they are used.
Result<std::shared_ptr<std::byte>> allocate_pages(std::size_t size);

// Touching a page of a mapped file that has shrunk, or whose disk is full or has failed, raises
// SIGBUS. These have the kernel make the copy, which gives an error in its place.

/// `pages` are at most IOV_MAX, and as long together as the buffer.
Status checked_gather(std::span<const iovec> pages, std::span<std::byte> to);
Status checked_copy(std::span<const iovec> from, std::span<const iovec> to);
Status checked_scatter(std::span<const std::byte> from, std::span<const iovec> pages);

/// For a word that the CPU is about to change.
Status check_present(std::byte* word);
/// The error of those calls.
Status missing_page();

}  // namespace railio::detail
