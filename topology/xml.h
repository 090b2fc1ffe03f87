#pragma once

#include <pugixml.hpp>

#include "engine/base/errors.h"
#include "topology/machine.h"

/// The readers of the two formats, and what they share.
namespace railio::topology {

/// These take the document's root element, which is not deeply nested.
Expected<Machine> read_hwloc(pugi::xml_node root);
Expected<Machine> read_nccl(pugi::xml_node root);

struct PciType {
  /// The class and the subclass, or 0 if they are not known.
  unsigned device_class = 0;
  unsigned vendor = 0;

  bool is_network() const { return device_class >> 8U == 0x02 || device_class == 0x0c06; }

  /// A board's management controller is a display too, and FPGAs are accelerators.
  bool is_gpu() const {
    const bool gpu_maker = vendor == 0x1002 || vendor == 0x10de || vendor == 0;
    return device_class == 0x0302 ||
           (gpu_maker && (device_class >> 8U == 0x03 || device_class == 0x1200));
  }
};

inline Expected<PciAddress> pci_address(pugi::xml_attribute attribute) {
  if (const auto address = PciAddress::parse(attribute.value())) return *address;
  return tl::unexpected("'" + std::string(attribute.value()).substr(0, 64) +
                        "' is not a PCI address");
}

}  // namespace railio::topology
