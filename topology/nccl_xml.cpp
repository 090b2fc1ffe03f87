#include <algorithm>

#include "topology/xml.h"

namespace railio::topology {
namespace {

/// From a lane's rate, such as "32.0 GT/s PCIe", and the count of lanes.
double link_speed_of(pugi::xml_node pci) {
  const double transfers = std::max(0.0, pci.attribute("link_speed").as_double() * 1e9);
  const double coding = transfers < 8e9 ? 8.0 / 10 : 128.0 / 130;
  return transfers * coding / 8 * pci.attribute("link_width").as_uint();
}

void add_nets(pugi::xml_node nic, const Place& place, Machine& machine) {
  for (const pugi::xml_node net : nic.children("net")) {
    // RDMA ports count from 1, and NCCL gives a socket interface the port 0.
    const int port = net.attribute("port").as_int(1);
    if (port == 0) continue;
    std::string name = net.attribute("name").value();
    const bool has_other_ports = port > 1 || nic.find_child([&](pugi::xml_node other) {
      return name == other.attribute("name").value() && other.attribute("port").as_int(1) > 1;
    });
    if (has_other_ports) name += ':' + std::to_string(port);
    Nic& added = machine.nics.emplace_back(Nic{std::move(name), place});
    const double port_speed = net.attribute("speed").as_double() * 1e6 / 8;
    double& speed = added.place.bytes_per_second;
    if (port_speed > 0 && (speed == 0 || port_speed < speed)) speed = port_speed;
  }
}

Expected<void> read_pci(pugi::xml_node pci, Place place, Machine& machine) {
  RAILIO_TRY_GET(address, pci_address(pci.attribute("busid")));
  if (pci.child("pci")) {
    place.bridges.push_back(address);
    for (const pugi::xml_node child : pci.children("pci")) {
      if (auto done = read_pci(child, place, machine); !done) return done;
    }
    return {};
  }
  place.pci = address;
  place.bytes_per_second = link_speed_of(pci);
  const PciType type{pci.attribute("class").as_uint() >> 8U, pci.attribute("vendor").as_uint()};
  if (pci.child("gpu") || type.is_gpu()) {
    machine.gpus.push_back(place);
  } else if (pci.child("nic").child("net")) {
    add_nets(pci.child("nic"), place, machine);
  } else if (pci.child("nic") || type.is_network()) {
    machine.nics.push_back({to_string(address), place});
  } else if (type.device_class == 0) {
    machine.others.push_back(place);
  }
  return {};
}

}  // namespace

Expected<Machine> read_nccl(pugi::xml_node root) {
  if (!root.child("cpu")) return tl::unexpected<std::string>("its <system> holds no NCCL <cpu>");
  Machine machine;
  // A dump from a multi-node NVLink domain holds all its hosts, which are alike.
  const std::string_view first_host = root.child("cpu").attribute("host_hash").value();
  for (const pugi::xml_node cpu : root.children("cpu")) {
    if (cpu.attribute("host_hash").value() != first_host) continue;
    const Place place{.numa = std::max(cpu.attribute("numaid").as_int(unknown), unknown)};
    if (place.numa != unknown && machine.node(place.numa) == nullptr)
      machine.nodes.push_back({place, {}});
    for (const pugi::xml_node nic : cpu.children("nic")) add_nets(nic, place, machine);
    for (const pugi::xml_node pci : cpu.children("pci")) {
      if (auto done = read_pci(pci, place, machine); !done) return tl::unexpected(done.error());
    }
  }
  return machine;
}

}  // namespace railio::topology
