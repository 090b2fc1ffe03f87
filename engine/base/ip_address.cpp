#include "engine/base/ip_address.h"

#include <arpa/inet.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "engine/base/text.h"

namespace railio::detail {

unsigned common_bits(const IpAddress& a, const IpAddress& b) {
  const auto [ours, theirs] = std::ranges::mismatch(a, b);
  const auto whole = static_cast<unsigned>(8 * (ours - a.begin()));
  if (ours == a.end()) return whole;
  return whole +
         static_cast<unsigned>(std::countl_zero(static_cast<std::uint8_t>(*ours ^ *theirs)));
}

std::optional<Subnet> parse_subnet(const std::string& text) {
  const std::size_t slash = text.find('/');
  const std::string host = text.substr(0, slash);
  Subnet subnet{ipv4_start, 128};
  const bool ipv4 = inet_pton(AF_INET, host.c_str(), &subnet.address[12]) == 1;
  if (!ipv4 && inet_pton(AF_INET6, host.c_str(), subnet.address.data()) != 1) return std::nullopt;
  if (slash == std::string::npos) return subnet;
  const auto length = read_size(text.substr(slash + 1));
  if (!length || *length > (ipv4 ? 32 : 128)) return std::nullopt;
  subnet.prefix = static_cast<unsigned>(*length) + (ipv4 ? ipv4_offset : 0);
  return subnet;
}

bool is_loopback(const IpAddress& address) {
  if (is_ipv4(address)) return address[12] == 127;
  return address.back() == 1 && common_bits(address, {}) == 127;
}

bool is_link_local(const IpAddress& address) {
  if (is_ipv4(address)) return address[12] == 169 && address[13] == 254;
  return common_bits(address, {0xfe, 0x80}) >= 10;
}

std::string ip_text(const IpAddress& address) {
  const bool ipv4 = is_ipv4(address);
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(ipv4 ? AF_INET : AF_INET6, &address[ipv4 ? 12 : 0], text.data(), text.size());
  return text.data();
}

IpAddress ip_of(const sockaddr& socket) {
  IpAddress address{};
  if (socket.sa_family == AF_INET6) {
    std::memcpy(address.data(), &reinterpret_cast<const sockaddr_in6&>(socket).sin6_addr, 16);
  } else {
    address[10] = address[11] = 0xff;
    std::memcpy(&address[12], &reinterpret_cast<const sockaddr_in&>(socket).sin_addr, 4);
  }
  return address;
}

}  // namespace railio::detail
