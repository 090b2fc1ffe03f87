#include <hwloc.h>

#include <cerrno>
#include <memory>
#include <system_error>

#include "topology/machine.h"

namespace railio::topology {
namespace {

Expected<Machine> ask_hwloc() {
  const auto failure = [] {
    return tl::unexpected("hwloc cannot read this machine: " +
                          std::generic_category().message(errno));
  };
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) return failure();
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(topology,
                                                                          hwloc_topology_destroy);
  // sysfs has all that we need. These would start GPU runtimes, open X displays, or move the
  // calling thread from core to core.
  for (const char* part : {"x86", "pci", "cuda", "nvml", "rsmi", "opencl", "levelzero", "gl"})
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, part);
  hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  hwloc_topology_set_cache_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
  hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_ALL);
  hwloc_topology_set_type_filter(topology, HWLOC_OBJ_OS_DEVICE, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
  char* xml = nullptr;
  int length = 0;
  if (hwloc_topology_load(topology) != 0 ||
      hwloc_topology_export_xmlbuffer(topology, &xml, &length, 0) != 0) {
    return failure();
  }
  Expected<Machine> machine = read_xml(xml);
  hwloc_free_xmlbuffer(topology, xml);
  return machine.map_error([](auto& cause) { return "hwloc's view of this machine: " + cause; });
}

}  // namespace

const Expected<Machine>& this_machine() {
  // Never destroyed, since engines may outlast main().
  static const auto* const machine = new Expected<Machine>(ask_hwloc());
  return *machine;
}

}  // namespace railio::topology
