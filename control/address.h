#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "control/fault.h"

namespace railio::control {

struct Address {
  /// A name or a literal, without brackets.
  std::string host;
  std::uint16_t port = 0;
  /// For a dial that must leave by one interface, and from one of its addresses.
  std::string interface {};
  std::string source{};

  bool operator==(const Address&) const = default;
};

std::string to_string(const Address& address);

/// Reads "host", "host:port", "[v6]", "[v6]:port" or a bare IPv6 literal. No port gives 0.
Expected<Address> parse_address(std::string_view text);

/// An engine's address, incarnation and key.
struct Endpoint {
  Address address;
  /// 0 accepts any.
  std::uint64_t incarnation = 0;
  /// Empty if a shared secret is used instead.
  std::string key;
};

std::string to_string(const Endpoint& endpoint);
/// Errors never quote the text, which may hold a key.
Expected<Endpoint> parse_endpoint(std::string_view text);

struct Descriptor {
  Endpoint endpoint;
  std::uint64_t region = 0;
};

Bytes encode(const Descriptor& descriptor);
Expected<Descriptor> parse_descriptor(ByteView bytes);

}  // namespace railio::control
