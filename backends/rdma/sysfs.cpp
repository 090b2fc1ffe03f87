#include "backends/rdma/sysfs.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "engine/base/folders.h"
#include "engine/base/sysfs.h"
#include "engine/base/text.h"

namespace railio::rdma {
namespace {

namespace fs = std::filesystem;
using detail::pci_above;
using detail::read_words;

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> paths;
  for (const std::string& name : detail::names_in_folder(folder.c_str()))
    paths.push_back(folder / name);
  std::ranges::sort(paths);
  return paths;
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

}  // namespace

DeviceFiles read_device_files() {
  errno = 0;
  const std::vector<std::string> names = detail::names_in_folder("/sys/class/infiniband_verbs");
  if (names.empty() && errno != 0 && errno != ENOENT) return std::nullopt;
  return std::set(names.begin(), names.end());
}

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
  const double rate = detail::read_number(fs::path(device) / "ports" / number / "rate");
  KernelPort found{std::max(rate, 0.0) * 1e9 / 8};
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
  std::vector<NetInterface> interfaces;
  for (const detail::Interface& each : detail::read_interfaces()) {
    interfaces.push_back({each.index, each.name, each.addresses,
                          bond_members_under("/sys/class/net/" + each.name, 2)});
  }
  return interfaces;
}

}  // namespace railio::rdma
