#pragma once

#include <span>

#include "backends/gpu/copy_work.h"
#include "railio/gpu.h"

/// Turns two layouts into the table that the copy kernel reads. Pure.
namespace railio::gpu {

/// The kernel counts in 31 bits, which a longer copy could overflow.
inline constexpr std::uint64_t longest_copy = std::uint64_t{1} << 29U;

/// `value` is 1 to 2^30.
Divisor divisor_for(std::uint64_t value);

/// The most that a table takes, for layouts that have so many segments and indices together.
std::size_t table_bytes_for(std::size_t segments, std::size_t indices);

struct Table {
  /// All of its tiles.
  Launch::Copy copy;
  std::size_t bytes;
};

/// Fills `buffer`, which has table_bytes_for() these layouts, and which the kernel will find at
/// `address`. Both are aligned as a Span is. Each layout holds `length`, which is not 0.
Table write_table(const GpuPages& from, const GpuPages& to, std::uint64_t length, std::byte* buffer,
                  Address address);

}  // namespace railio::gpu
