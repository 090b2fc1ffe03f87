#pragma once

#include <stdexcept>
#include <string>

#include "tests/sim/profile.h"
#include "tests/support/source_root.h"
#include "topology/machine.h"

namespace railio::test {

inline std::string topology_file(const std::string& name) {
  return source_root() + "/tests/topology/files/" + name;
}

inline topology::Machine machine_in(const std::string& name) {
  auto machine = topology::read_file(topology_file(name));
  if (!machine) throw std::runtime_error(machine.error());
  return *machine;
}

/// Those of two-sockets.xml. With `rail_only`, each has a subnet and a network of its own.
inline std::vector<sim::Profile> two_socket_nics(bool rail_only = false) {
  std::vector<sim::Profile> nics;
  for (const topology::Nic& nic : machine_in("two-sockets.xml").nics) {
    sim::Profile& made = nics.emplace_back(sim::profile("mlx5"));
    made.device_name = nic.name;
    made.pci = to_string(nic.place.pci.value_or(topology::PciAddress()));
    if (rail_only) made.network = made.subnet = static_cast<std::uint8_t>(nics.size());
  }
  return nics;
}

}  // namespace railio::test
