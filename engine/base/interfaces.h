#pragma once

#include <string>
#include <vector>

#include "engine/base/ip_address.h"
#include "railio/options.h"

/// The network interfaces of the calling thread's network namespace.
namespace railio::detail {

struct Interface {
  std::uint32_t index = 0;
  std::string name;
  /// It is up, and has a link.
  bool is_running = false;
  std::vector<Subnet> addresses{};

  /// Of one family.
  std::optional<IpAddress> first_address(bool ipv4) const;
};

/// Those that have an address.
std::vector<Interface> read_interfaces();
/// In bytes a second, of all the members if it is a bond; 0 if it is not known.
double read_interface_speed(const std::string& interface);

/// Those that `patterns` allow, with only the addresses that another host could use.
std::vector<Interface> external_interfaces(const std::vector<std::string>& patterns,
                                           bool with_ipv6);
/// By its name: a container's bridge, an overlay or a VPN, which is no NIC of its own.
bool is_bridge_or_tunnel(const std::string& interface);
/// Whether the option `host` stands for all addresses.
bool is_wildcard(const std::string& host);
/// The NICs on which an engine with these options listens. None unless `host` is a wildcard.
std::vector<Interface> listening_interfaces(const Options& options);

}  // namespace railio::detail
