#pragma once

#include <cstddef>

/// Fixed limits. Going past one is refused with a typed error.
namespace railio::limits {

inline constexpr std::size_t name_bytes = 255;
inline constexpr std::size_t info_bytes = 64 << 10;
inline constexpr std::size_t notification_bytes = 64 << 10;
inline constexpr std::size_t regions = 1 << 16;
inline constexpr std::size_t pairs = 1 << 16;
/// The length of a batch's lists or of a page list. Rows and pairs multiply it freely.
inline constexpr std::size_t list_length = 1 << 26;
inline constexpr std::size_t row_dimensions = 4;
/// Peers in each direction: those this engine connected to, and those connected to it.
inline constexpr std::size_t peers = 1 << 14;
inline constexpr std::size_t lanes_per_peer = 1024;
inline constexpr std::size_t gpus = 64;

}  // namespace railio::limits
