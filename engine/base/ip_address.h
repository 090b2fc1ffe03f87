#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>

namespace railio::detail {

/// An IPv4 address is mapped into IPv6, as in a GID.
using IpAddress = std::array<std::uint8_t, 16>;

inline constexpr unsigned ipv4_offset = 96;
inline constexpr IpAddress ipv4_start = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

unsigned common_bits(const IpAddress& a, const IpAddress& b);
inline bool is_ipv4(const IpAddress& address) {
  return common_bits(address, ipv4_start) >= ipv4_offset;
}

struct Subnet {
  IpAddress address{};
  /// Out of 128, for IPv4 too.
  unsigned prefix = 0;

  bool contains(const IpAddress& other) const {
    return is_ipv4(other) == is_ipv4(address) && common_bits(address, other) >= prefix;
  }
  bool operator==(const Subnet&) const = default;
};

bool is_loopback(const IpAddress& address);
bool is_link_local(const IpAddress& address);

/// "10.0.0.0/8" or "fd00::/16"; with no length, that one address.
std::optional<Subnet> parse_subnet(const std::string& text);
std::string ip_text(const IpAddress& address);
IpAddress ip_of(const sockaddr& socket);

}  // namespace railio::detail
