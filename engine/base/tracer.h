#pragma once

#include <cstdint>

namespace railio::detail {

/// A profiler's ranges, which may end on another thread than they start on.
struct Tracer {
  std::uint64_t (*start)(const char* name) = nullptr;
  void (*stop)(std::uint64_t range) = nullptr;
};

}  // namespace railio::detail
