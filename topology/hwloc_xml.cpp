// hwloc's own reader refuses files that people have, such as those of a later version, and asserts
// on damaged ones. So its XML is read here, for files and for this machine alike.
#include <fmt/core.h>
#include <hwloc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "topology/xml.h"

namespace railio::topology {
namespace {

std::string_view type_of(pugi::xml_node object) { return object.attribute("type").value(); }

/// "0200 [1d0f:ec20] [1d0f:ec20] 00"
PciType pci_type_of(pugi::xml_node object) {
  const std::string text = object.attribute("pci_type").value();
  const auto number_at = [&](std::size_t at) {
    return static_cast<unsigned>(std::strtoul(text.c_str() + at, nullptr, 16));
  };
  return {number_at(0), number_at(std::min(text.find('['), text.size() - 1) + 1)};
}

std::vector<unsigned> cpus_of(pugi::xml_node object) {
  const std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)> set(hwloc_bitmap_alloc(),
                                                                          hwloc_bitmap_free);
  const std::string_view text = object.attribute("cpuset").value();
  std::vector<unsigned> cpus;
  // The parser asserts on what it does not expect.
  const bool plain = text.starts_with("0x") && !text.ends_with(',') &&
                     text.find_first_not_of("0123456789abcdefx,") == std::string_view::npos;
  if (!plain || !set || hwloc_bitmap_sscanf(set.get(), std::string(text).c_str()) != 0) return cpus;
  for (int cpu = -1; (cpu = hwloc_bitmap_next(set.get(), cpu)) >= 0;)
    cpus.push_back(static_cast<unsigned>(cpu));
  return cpus;
}

/// The NUMA node at or under an object, if it has just one. Nodes with the same CPUs, such as DDR
/// with HBM, count as the first of them.
int only_node(pugi::xml_node object) {
  pugi::xml_node first = type_of(object) == "NUMANode" ? object : pugi::xml_node();
  const auto is_another = [&](pugi::xml_node node) {
    if (type_of(node) != "NUMANode") return false;
    if (!first) first = node;
    return std::string_view(node.attribute("cpuset").value()) != first.attribute("cpuset").value();
  };
  return object.find_node(is_another) ? unknown : first.attribute("os_index").as_int(unknown);
}

class HwlocReader {
 public:
  explicit HwlocReader(int version) : version_(version) {}

  Expected<void> read(pugi::xml_node object, Place place) {
    const std::string_view type = type_of(object);
    if (type == "Bridge" || type == "PCIDev") {
      if (auto entered = enter_pci(object, place); !entered) return entered;
    } else if (type == "OSDev") {
      if (is_open_fabrics(object))
        machine.nics.push_back({object.attribute("name").value(), place});
    } else {
      if (type == "Package" || type == "Socket")
        place.package = object.attribute("os_index").as_int(packages_++);
      if (place.numa == unknown) place.numa = only_node(object);
      if (type == "NUMANode") {
        const int number = object.attribute("os_index").as_int(0);
        machine.nodes.push_back({{.numa = number, .package = place.package}, cpus_of(object)});
      }
    }
    for (const pugi::xml_node child : object.children("object")) {
      if (auto done = read(child, place); !done) return done;
    }
    return {};
  }

  Machine machine;

 private:
  Expected<void> enter_pci(pugi::xml_node object, Place& place) {
    const bool is_bridge = type_of(object) == "Bridge";
    const pugi::xml_attribute id = object.attribute("pci_busid");
    if (is_bridge && !id) {
      place.host_bridge = host_bridges_++;
      return {};
    }
    RAILIO_TRY_GET(address, pci_address(id));
    if (is_bridge) {
      place.bridges.push_back(address);
      return {};
    }
    place.pci = address;
    place.bytes_per_second = std::max(0.0, object.attribute("pci_link_speed").as_double() * 1e9);
    if (pci_type_of(object).is_gpu()) machine.gpus.push_back(place);
    return {};
  }

  /// Version 3 turned the type into a set of bits, and dumps from its making have either form.
  bool is_open_fabrics(pugi::xml_node device) const {
    constexpr unsigned number = 3;
    constexpr unsigned bit = 1U << 5U;
    const unsigned type = device.attribute("osdev_type").as_uint();
    if (version_ < 3) return type == number;
    return (type & bit) != 0 || device.find_child_by_attribute("info", "name", "Port1State") ||
           (type == number && pci_type_of(device.parent()).is_network());
  }

  const int version_;
  int packages_ = 0;
  int host_bridges_ = 0;
};

}  // namespace

Expected<Machine> read_hwloc(pugi::xml_node root) {
  const pugi::xml_attribute stated = root.attribute("version");
  const int version = stated.as_int(1);
  if (version < 1 || version > 3) {
    return tl::unexpected(fmt::format(
        "its hwloc XML has version '{:.16}', and railio reads 1 to 3; export it again with "
        "lstopo --export-xml-flags v2",
        stated.value()));
  }
  if (!root.child("object"))
    return tl::unexpected<std::string>("its <topology> holds no hwloc <object>");
  HwlocReader reader(version);
  return reader.read(root.child("object"), {}).map([&] { return std::move(reader.machine); });
}

}  // namespace railio::topology
