#include "engine/base/interfaces.h"

#include <ifaddrs.h>
#include <net/if.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <memory>

#include "engine/base/nic_lists.h"
#include "engine/base/sysfs.h"
#include "engine/base/text.h"

namespace railio::detail {
namespace {

// Peers are told all of them.
constexpr std::size_t max_listening_interfaces = 32;
constexpr std::size_t max_addresses = 4;

Subnet subnet_of(const ifaddrs& entry) {
  Subnet subnet{ip_of(*entry.ifa_addr), entry.ifa_addr->sa_family == AF_INET ? 80U : 0U};
  for (const std::uint8_t bits : ip_of(*entry.ifa_netmask))
    subnet.prefix += static_cast<unsigned>(std::popcount(bits));
  return subnet;
}

std::optional<IpAddress> address_in(const std::string& host) {
  const std::vector<std::string> words = read_names(host, "[] ");
  const std::optional<Subnet> parsed = words.empty() ? std::nullopt : parse_subnet(words.front());
  return parsed ? std::optional(parsed->address) : std::nullopt;
}

}  // namespace

std::optional<IpAddress> Interface::first_address(bool ipv4) const {
  const auto found =
      std::ranges::find(addresses, ipv4, [](const Subnet& each) { return is_ipv4(each.address); });
  return found == addresses.end() ? std::nullopt : std::optional(found->address);
}

bool is_wildcard(const std::string& host) {
  const std::optional<IpAddress> address = address_in(host);
  return address == IpAddress() || address == ipv4_start;
}

std::vector<Interface> read_interfaces() {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return {};
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(list, freeifaddrs);
  std::vector<Interface> interfaces;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const int family = entry->ifa_addr != nullptr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if ((family != AF_INET && family != AF_INET6) || entry->ifa_netmask == nullptr) continue;
    // An alias such as "eth0:1" is the same interface.
    const std::string name(entry->ifa_name, std::strcspn(entry->ifa_name, ":"));
    auto interface = std::ranges::find(interfaces, name, &Interface::name);
    if (interface == interfaces.end()) {
      interface = interfaces.insert(
          interface, {if_nametoindex(name.c_str()), name, (entry->ifa_flags & IFF_RUNNING) != 0});
    }
    interface->addresses.push_back(subnet_of(*entry));
  }
  return interfaces;
}

double read_interface_speed(const std::string& interface) {
  return std::max(read_number("/sys/class/net/" + interface + "/speed"), 0.0) * 1e6 / 8;
}

std::vector<Interface> external_interfaces(const std::vector<std::string>& patterns,
                                           bool with_ipv6) {
  std::vector<Interface> interfaces = read_interfaces();
  for (Interface& interface : interfaces) {
    std::erase_if(interface.addresses, [&](const Subnet& each) {
      return is_loopback(each.address) || is_link_local(each.address) ||
             !(with_ipv6 || is_ipv4(each.address));
    });
  }
  std::erase_if(interfaces, [&](const Interface& each) {
    return each.addresses.empty() || !allows_interface(patterns, each.name);
  });
  return interfaces;
}

bool is_bridge_or_tunnel(const std::string& interface) {
  constexpr std::array starts = {"br-",   "cali", "cilium", "cni",       "docker", "flannel",
                                 "kube-", "lxc",  "lxd",    "nodelocal", "podman", "tailscale",
                                 "tun",   "veth", "virbr",  "vxlan",     "wg",     "zt"};
  return std::ranges::any_of(starts,
                             [&](const char* start) { return interface.starts_with(start); });
}

std::vector<Interface> listening_interfaces(const Options& options) {
  if (!is_wildcard(*options.host)) return {};
  const bool with_ipv6 = address_in(*options.host) == IpAddress();
  const std::vector<std::string>& patterns = *options.interfaces;
  const bool are_chosen = !patterns.empty() && !patterns.front().starts_with('^');
  std::vector<Interface> interfaces = external_interfaces(patterns, with_ipv6);
  std::erase_if(interfaces, [&](const Interface& each) {
    return each.name == "lo" || (!are_chosen && is_bridge_or_tunnel(each.name));
  });
  interfaces.resize(std::min(interfaces.size(), max_listening_interfaces));
  for (Interface& each : interfaces)
    each.addresses.resize(std::min(each.addresses.size(), max_addresses));
  return interfaces;
}

}  // namespace railio::detail
