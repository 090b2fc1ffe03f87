#pragma once

#include <cstddef>

/// Fixed limits. Going past one is refused with a typed error.
namespace railio::limits {

inline constexpr std::size_t name_bytes = 255;
inline constexpr std::size_t info_bytes = 64 << 10;
inline constexpr std::size_t notification_bytes = 64 << 10;
inline constexpr std::size_t regions = 1 << 16;
/// Of one file region.
inline constexpr std::size_t file_bytes = (std::size_t{1} << 47) - 1;
inline constexpr std::size_t pairs = 1 << 16;
/// The length of a batch's lists or of a page list. Rows and pairs multiply it freely.
inline constexpr std::size_t list_length = 1 << 26;
inline constexpr std::size_t row_dimensions = 4;
/// Those of one transfer that lie among each other in no regular way, beyond its lists' length.
inline constexpr std::size_t irregular_pieces = 1 << 22;
/// Of all of a lease's scopes together: the pages in their lists, and their regions.
inline constexpr std::size_t scope_pages = 1 << 20;
inline constexpr std::size_t scope_regions = 1 << 16;
/// The latest of the caller's own tokens, which no further lease may have.
inline constexpr std::size_t remembered_tokens = 1 << 20;
inline constexpr std::size_t lease_notifications = 1 << 16;
/// One peer's leases under which this engine has sent, and has not yet notified.
inline constexpr std::size_t claims_per_peer = 1 << 18;
inline constexpr std::size_t renewed_at_once = 1 << 16;
/// Peers' leases under which a transfer has failed. The oldest is forgotten.
inline constexpr std::size_t remembered_failures = 1 << 16;
inline constexpr std::size_t lanes_per_peer = 8192;
/// Those that one engine has open to another.
inline constexpr std::size_t channels_per_peer = 4096;
inline constexpr std::size_t listeners = 1 << 16;
inline constexpr std::size_t least_ring_bytes = 4 << 10;
inline constexpr std::size_t most_ring_bytes = 1 << 30;
/// Of one backend.
inline constexpr std::size_t rails = 64;
inline constexpr std::size_t gpus = 64;
inline constexpr std::size_t old_secrets = 8;

}  // namespace railio::limits
