#pragma once

#include <stdexcept>
#include <string>

#include "topology/sources.h"

namespace railio::test {

inline std::string topology_file(const std::string& name) {
  return RAILIO_SOURCE_ROOT "/tests/topology/files/" + name;
}

inline topology::Machine machine_in(const std::string& name) {
  auto machine = topology::read_file(topology_file(name));
  if (!machine) throw std::runtime_error(machine.error());
  return *machine;
}

}  // namespace railio::test
