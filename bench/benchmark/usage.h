#pragma once

#include <cstdint>

/// What this process has used.
namespace railio::bench {

std::uint64_t resident_bytes();
/// Its peak resident memory, less `others`.
std::uint64_t peak_memory_beyond(std::uint64_t others);
/// Of all its threads, in the kernel too.
double cpu_seconds();

}  // namespace railio::bench
