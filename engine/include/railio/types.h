#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <string_view>
#include <vector>

#include "railio/export.h"

namespace railio {

using Bytes = std::vector<std::byte>;
using ByteView = std::span<const std::byte>;

/// Any std::chrono duration converts to this.
using Seconds = std::chrono::duration<double>;
inline constexpr Seconds forever{std::numeric_limits<double>::infinity()};

/// Which of an engine's transfers goes first on a rail. Those that wait still get a small share.
enum class Priority : std::uint8_t { high, normal, low };

inline ByteView as_bytes(std::string_view text) { return std::as_bytes(std::span(text)); }

inline std::string_view as_text(ByteView bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// The library's version, as "major.minor.patch".
RAILIO_API std::string_view version();

}  // namespace railio
