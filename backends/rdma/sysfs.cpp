#include "backends/rdma/sysfs.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <memory>

#include "engine/base/folders.h"
#include "engine/base/text.h"

namespace railio::rdma {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> paths;
  for (const std::string& name : detail::names_in_folder(folder.c_str()))
    paths.push_back(folder / name);
  std::ranges::sort(paths);
  return paths;
}

std::vector<std::string> read_words(const fs::path& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "re"),
                                                             std::fclose);
  std::array<char, 4096> text;
  const std::size_t size = file ? std::fread(text.data(), 1, text.size(), file.get()) : 0;
  return detail::read_names({text.data(), size});
}

/// The number that the file starts with, or 0. An unknown speed reads as -1.
double read_speed(const fs::path& path) {
  double number = 0;
  const std::vector<std::string> words = read_words(path);
  if (!words.empty()) std::from_chars(words[0].data(), words[0].data() + words[0].size(), number);
  return std::max(number, 0.0);
}

/// The nearest PCI address in the path, since a subfunction or an auxiliary device hangs below its
/// PCI function.
std::string pci_above(const fs::path& device) {
  std::string address;
  std::error_code error;
  for (const fs::path& part : fs::canonical(device, error)) {
    if (fnmatch("[0-9a-f]*:??:??.[0-7]", part.c_str(), 0) == 0) address = part;
  }
  return address;
}

unsigned bond_members_under(const fs::path& interface, int layers_left) {
  auto members = static_cast<unsigned>(read_words(interface / "bonding/slaves").size());
  if (members > 0 &&
      std::ranges::count(read_words(interface / "bonding/mode"), "active-backup") > 0)
    return 1;
  if (members > 0 || layers_left == 0) return members;
  // A VLAN or a macvlan.
  for (const std::string& name : detail::names_in_folder(interface.c_str())) {
    if (name.starts_with("lower_"))
      members = std::max(members, bond_members_under(interface / name, layers_left - 1));
  }
  return members;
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

Subnet subnet_of(const ifaddrs& entry) {
  Subnet subnet{ip_of(*entry.ifa_addr), entry.ifa_addr->sa_family == AF_INET ? 80U : 0U};
  for (const std::uint8_t bits : ip_of(*entry.ifa_netmask))
    subnet.prefix += static_cast<unsigned>(std::popcount(bits));
  return subnet;
}

}  // namespace

std::vector<KernelDevice> read_kernel_devices() {
  const std::vector<fs::path> files = entries_of("/sys/class/infiniband_verbs");
  std::vector<KernelDevice> devices;
  for (const fs::path& folder : entries_of("/sys/class/infiniband")) {
    std::error_code error;
    KernelDevice& device = devices.emplace_back(
        KernelDevice{folder.filename(), pci_above(folder / "device"),
                     fs::read_symlink(folder / "device/driver", error).filename()});
    const auto file = std::ranges::find(files, std::vector{device.name},
                                        [](auto& entry) { return read_words(entry / "ibdev"); });
    if (file == files.end()) continue;
    device.device_file = "/dev/infiniband" / file->filename();
    if (faccessat(AT_FDCWD, device.device_file.c_str(), R_OK | W_OK, AT_EACCESS) != 0)
      device.access_error = errno;
  }
  return devices;
}

KernelPort read_kernel_port(const std::string& device, unsigned port) {
  const std::string number = std::to_string(port);
  // "800 Gb/sec (4X XDR)"
  KernelPort found{read_speed(fs::path(device) / "ports" / number / "rate") * 1e9 / 8};
  // "Global tclass=106", and then any rules for single addresses.
  const auto words = read_words(fs::path(device) / "tc" / number / "traffic_class");
  constexpr std::string_view key = "tclass=";
  if (words.size() >= 2 && words[0] == "Global" && words[1].starts_with(key)) {
    const auto value = detail::read_size(words[1].substr(key.size()));
    if (value && *value <= 255) found.traffic_class = static_cast<std::uint8_t>(*value);
  }
  return found;
}

std::vector<NetInterface> read_net_interfaces() {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return {};
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(list, freeifaddrs);
  std::vector<NetInterface> interfaces;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const int family = entry->ifa_addr != nullptr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if ((family != AF_INET && family != AF_INET6) || entry->ifa_netmask == nullptr) continue;
    // An alias such as "eth0:1" is the same interface.
    const std::string name(entry->ifa_name, std::strcspn(entry->ifa_name, ":"));
    auto interface = std::ranges::find(interfaces, name, &NetInterface::name);
    if (interface == interfaces.end()) {
      interface = interfaces.insert(interface, {if_nametoindex(name.c_str()),
                                                name,
                                                {},
                                                bond_members_under("/sys/class/net/" + name, 2)});
    }
    interface->addresses.push_back(subnet_of(*entry));
  }
  return interfaces;
}

double read_interface_speed(const std::string& interface) {
  return read_speed("/sys/class/net/" + interface + "/speed") * 1e6 / 8;
}

}  // namespace railio::rdma
