#pragma once

#include <optional>
#include <string>
#include <vector>

#include "railio/error.h"
#include "railio/export.h"
#include "railio/options.h"

namespace railio {

/// A node's NICs, and which of them its GPUs and NUMA nodes use.
struct Topology {
  struct Nic {
    std::string name;
    /// Empty if it has no PCI device.
    std::string pci;
    std::optional<int> numa;
    /// The lesser of its PCI link's speed and its port's; 0 if neither is known.
    double bytes_per_second = 0;
    /// So much slower than others that it is used only when they fail.
    bool slow = false;
  };

  struct Link {
    /// "switch", "host_bridge", "numa", "package" or "machine".
    std::string distance;
    bool chosen = false;
  };

  /// A GPU, or a NUMA node's memory, which has no `pci`.
  struct Memory {
    std::string pci;
    std::optional<int> numa;
    /// One for each of `nics`.
    std::vector<Link> links;
  };

  struct Skipped {
    std::string name;
    std::string reason;
  };

  std::vector<Nic> nics;
  std::vector<Memory> gpus;
  std::vector<Memory> numa_nodes;
  std::vector<Skipped> skipped;
};

/// This node, as an engine with these options would see it.
RAILIO_API Result<Topology> inspect_topology(const Options& options = {});
/// The machine in an hwloc or NCCL file. Each NIC in it counts as usable, but for the options.
RAILIO_API Result<Topology> inspect_topology_file(const std::string& path,
                                                  const Options& options = {});

}  // namespace railio
