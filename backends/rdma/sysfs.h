#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "engine/base/interfaces.h"

/// What the kernel knows of RDMA devices and libibverbs does not tell.
namespace railio::rdma {

using detail::IpAddress;
using detail::read_interface_speed;
using detail::Subnet;

struct KernelDevice {
  std::string name;
  /// These are empty where there is none.
  std::string pci{};
  std::string driver{};
  std::string device_file{};
  /// The errno that opening `device_file` would give, or 0.
  int access_error = 0;
};

struct NetInterface {
  std::uint32_t index = 0;
  std::string name;
  std::vector<Subnet> addresses{};
  /// The active members of the bond that this interface is, or is stacked on.
  unsigned bond_members = 0;
};

struct KernelPort {
  /// 0 if it is not known. Unlike ibv_port_attr in most versions, it goes past NDR.
  double bytes_per_second = 0;
  /// The class that the site has set for RoCE, with NVIDIA's drivers.
  std::optional<std::uint8_t> traffic_class{};
};

/// The names of all devices' files, such as "uverbs0". None if they cannot be read just now.
using DeviceFiles = std::optional<std::set<std::string>>;

DeviceFiles read_device_files();
std::vector<KernelDevice> read_kernel_devices();
/// `device` is the device's folder in sysfs.
KernelPort read_kernel_port(const std::string& device, unsigned port);
/// The interfaces of this process's network namespace.
std::vector<NetInterface> read_net_interfaces();

}  // namespace railio::rdma
