#pragma once

#include <cstdint>

/// What this process has used.
namespace railio::bench {

std::uint64_t resident_bytes();
/// Its peak resident memory, less `others`.
std::uint64_t peak_memory_beyond(std::uint64_t others);
/// User and system time of all threads.
double cpu_seconds();

}  // namespace railio::bench
