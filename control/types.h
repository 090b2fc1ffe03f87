#pragma once

#include <chrono>
#include <cstddef>
#include <span>
#include <vector>

namespace railio::control {

using Bytes = std::vector<std::byte>;
using ByteView = std::span<const std::byte>;
using TimePoint = std::chrono::steady_clock::time_point;
using Duration = std::chrono::steady_clock::duration;

}  // namespace railio::control
