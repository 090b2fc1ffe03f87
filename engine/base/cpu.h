#pragma once

#include <chrono>
#include <cstddef>

namespace railio::detail {

inline constexpr std::size_t cache_line_bytes = 64;

inline void prefetch_for_writing(const std::byte* address) {
#if defined(__x86_64__)
  // The built-in asks only for reading, unless the build is for a newer processor.
  asm("prefetchw (%0)" : : "r"(address));
#else
  __builtin_prefetch(address, 1);
#endif
}

/// Spins for a microsecond without touching shared memory.
[[gnu::noinline]] inline void spin_briefly() {
  const auto end = std::chrono::steady_clock::now() + std::chrono::microseconds(1);
  while (std::chrono::steady_clock::now() < end) {
  }
}

}  // namespace railio::detail
