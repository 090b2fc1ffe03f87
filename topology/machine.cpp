#include "topology/machine.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

namespace railio::topology {
namespace {

/// Takes the hexadecimal number after the last `separator`, or all of the text if it has none.
std::optional<std::uint32_t> take_last_field(std::string_view& text, char separator,
                                             std::uint32_t most) {
  const std::size_t at = text.rfind(separator);
  const std::string_view field = at == std::string_view::npos ? text : text.substr(at + 1);
  text = text.substr(0, at == std::string_view::npos ? 0 : at);
  std::uint32_t value = 0;
  const auto [end, error] = std::from_chars(field.begin(), field.end(), value, 16);
  if (error != std::errc() || end != field.end() || value > most) return std::nullopt;
  return value;
}

}  // namespace

std::optional<PciAddress> PciAddress::parse(std::string_view text) {
  const auto function = take_last_field(text, '.', 7);
  const auto device = take_last_field(text, ':', 31);
  const auto bus = take_last_field(text, ':', 255);
  const auto domain = text.empty() ? 0 : take_last_field(text, ':', ~std::uint32_t{0});
  if (!function || !device || !bus || !domain || !text.empty()) return std::nullopt;
  return PciAddress{*domain, static_cast<std::uint8_t>(*bus), static_cast<std::uint8_t>(*device),
                    static_cast<std::uint8_t>(*function)};
}

std::string to_string(const PciAddress& address) {
  return fmt::format("{:04x}:{:02x}:{:02x}.{:x}", address.domain, address.bus, address.device,
                     address.function);
}

const Place* Machine::find(const PciAddress& address) const {
  for (const Nic& nic : nics) {
    if (nic.place.pci == address) return &nic.place;
  }
  for (const auto* places : {&gpus, &others}) {
    const auto found = std::ranges::find(*places, address, &Place::pci);
    if (found != places->end()) return &*found;
  }
  return nullptr;
}

const NumaNode* Machine::node(int number) const {
  const auto found = std::ranges::find(nodes, number, [](auto& node) { return node.place.numa; });
  return found == nodes.end() ? nullptr : &*found;
}

void Machine::put_in_order() {
  std::ranges::sort(gpus, {}, &Place::pci);
  std::ranges::sort(others, {}, &Place::pci);
  std::ranges::sort(nodes, {}, [](const NumaNode& node) { return node.place.numa; });
  std::ranges::sort(nics, [](const Nic& a, const Nic& b) {
    if (a.place.pci != b.place.pci) return a.place.pci < b.place.pci;
    return strverscmp(a.name.c_str(), b.name.c_str()) < 0;
  });
}

bool describes(const Machine& file, const Machine& seen) {
  std::vector<Place> devices = seen.gpus;
  for (const Nic& nic : seen.nics) {
    if (nic.place.pci) devices.push_back(nic.place);
  }
  return devices.empty() || std::ranges::any_of(devices, [&](const Place& device) {
           return device.pci && file.find(*device.pci) != nullptr;
         });
}

Machine corrected(Machine seen, const Machine& file) {
  const auto correct = [&](Place& place) {
    // Each source numbers host bridges in its own way, so their ranges are kept apart.
    constexpr int own_host_bridges = 1 << 24;
    if (place.host_bridge != unknown) place.host_bridge += own_host_bridges;
    const Place* given = place.pci ? file.find(*place.pci) : nullptr;
    if (given == nullptr) return;
    const double speed = place.bytes_per_second;
    place = *given;
    if (place.bytes_per_second == 0) place.bytes_per_second = speed;
  };
  for (Place& gpu : seen.gpus) correct(gpu);
  for (Nic& nic : seen.nics) correct(nic.place);
  const Machine before = seen;
  const auto is_new = [&](const Place& place) { return !place.pci || !before.find(*place.pci); };
  // GPUs that a visible bus lacks must not take a share of the NICs.
  if (seen.gpus.empty()) seen.gpus = file.gpus;
  std::ranges::copy_if(file.others, std::back_inserter(seen.others), is_new);
  for (const Nic& nic : file.nics) {
    if (!is_new(nic.place)) continue;
    std::erase_if(seen.nics,
                  [&](const Nic& own) { return !own.place.pci && own.name == nic.name; });
    seen.nics.push_back(nic);
  }
  for (const NumaNode& node : file.nodes) {
    // Its CPUs may not be this machine's, so nothing is ever bound to them.
    if (seen.node(node.place.numa) == nullptr) seen.nodes.push_back({node.place, {}});
  }
  seen.put_in_order();
  return seen;
}

std::string_view to_string(Distance distance) {
  constexpr std::array names = {"switch", "host_bridge", "numa", "package", "machine"};
  return names[static_cast<std::size_t>(distance)];
}

std::size_t shared_bridges(const Place& a, const Place& b) {
  return static_cast<std::size_t>(std::ranges::count_if(
      a.bridges, [&](const PciAddress& bridge) { return std::ranges::count(b.bridges, bridge); }));
}

Distance distance(const Place& a, const Place& b) {
  const auto share = [&](int Place::*part) { return a.*part != unknown && a.*part == b.*part; };
  if (shared_bridges(a, b) > 0) return Distance::pci_switch;
  if (share(&Place::host_bridge)) return Distance::host_bridge;
  if (share(&Place::numa)) return Distance::numa;
  return share(&Place::package) ? Distance::package : Distance::machine;
}

}  // namespace railio::topology
