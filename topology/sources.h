#pragma once

#include <string>
#include <string_view>

#include "topology/machine.h"

namespace railio::topology {

/// This machine, whole, whatever the process's cpuset. hwloc is asked once in a process.
const Expected<Machine>& this_machine();

/// hwloc's XML, of version 1 to 3, or NCCL's. An error starts with the path.
Expected<Machine> read_file(const std::string& path);
Expected<Machine> read_xml(std::string_view text);

}  // namespace railio::topology
