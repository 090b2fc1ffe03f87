#include "engine/memory/locality.h"

#include <algorithm>

#include "engine/base/errors.h"
#include "engine/base/nic_lists.h"
#include "engine/base/text.h"
#include "topology/machine.h"

namespace railio::detail {
namespace {

bool is_position(const std::string& nic) {
  return nic.find_first_not_of("0123456789") == std::string::npos;
}

Status check_is_rail(const std::string& nic, const std::vector<std::string>& names) {
  if (std::ranges::any_of(names, [&](auto& name) { return names_rail(nic, name); })) return {};
  return fail(ErrorCode::invalid_argument, "{} is not among the rails, which are: {}", nic,
              joined(names));
}

/// 0 for the chosen rails, and forbidden for the others; or empty, if none is chosen.
template <class IsChosen>
topology::Costs only(const std::vector<RailInfo>& rails, IsChosen is_chosen) {
  topology::Costs costs;
  for (std::size_t rail = 0; rail < rails.size(); ++rail)
    costs.push_back(is_chosen(rail) ? 0 : forbidden);
  return std::ranges::count(costs, 0) > 0 ? costs : topology::Costs();
}

}  // namespace

Result<topology::Machine> machine_for(const Options& options, topology::Machine seen) {
  if (options.topology->empty()) return seen;
  const auto file = topology::read_file(*options.topology);
  if (!file) return fail(ErrorCode::invalid_argument, "option topology: {}", file.error());
  if (!describes(*file, seen)) {
    return fail(ErrorCode::invalid_argument,
                "option topology: {}: it has none of this node's GPUs and NICs; give the file for "
                "this kind of machine",
                *options.topology);
  }
  return corrected(std::move(seen), *file);
}

Result<Locality> Locality::create(topology::Machine machine, const Options& options,
                                  const std::vector<std::string>& names) {
  Locality locality;
  locality.machine_ = std::move(machine);
  for (const std::string& entry : *options.gpu_nics) {
    if (const Status added = locality.add_mapping(entry, names); !added)
      return fail(about(fmt::format("option gpu_nics: {}", entry), added.error()));
  }
  locality.host_nics_ = *options.host_nics;
  for (const std::string& nic : locality.host_nics_) {
    const Status known = is_position(nic) ? Status() : check_is_rail(nic, names);
    if (!known) return fail(about("option host_nics", known.error()));
  }
  return locality;
}

Status Locality::add_mapping(std::string_view entry, const std::vector<std::string>& names) {
  const std::size_t equals = entry.find('=');
  const auto gpu = topology::PciAddress::parse(entry.substr(0, equals));
  const auto nics = read_names(entry.substr(equals + 1), "+");
  if (equals == std::string_view::npos || !gpu || nics.empty()) {
    return fail(ErrorCode::invalid_argument,
                "it is not a GPU's PCI address and its NICs, such as 0000:05:00.0=mlx5_0+mlx5_1");
  }
  if (!machine_.gpus.empty() &&
      std::ranges::count(machine_.gpus, gpu, &topology::Place::pci) == 0) {
    return fail(ErrorCode::invalid_argument, "there is no GPU at {}; railio topo lists them",
                to_string(*gpu));
  }
  for (const std::string& nic : nics) {
    RAILIO_TRY(check_is_rail(nic, names));
    mapped_[*gpu].push_back(nic);
  }
  return {};
}

MemoryLocation Locality::locate(const std::optional<topology::PciAddress>& gpu) const {
  // A partition of a GPU goes by a PCI function that the bus does not have.
  if (gpu && gpu->function != 0 && machine_.find(*gpu) == nullptr)
    return locate(topology::PciAddress{gpu->domain, gpu->bus, gpu->device, 0});
  const topology::Place* place = gpu ? machine_.find(*gpu) : nullptr;
  if (place == nullptr || place->numa == topology::unknown) return {gpu};
  return {gpu, {place->numa}};
}

topology::Place Locality::place_of(const RailInfo& rail) const {
  const auto pci = topology::PciAddress::parse(rail.pci);
  const topology::Place* known = pci ? machine_.find(*pci) : nullptr;
  for (const topology::Nic& nic : machine_.nics) {
    if (!pci && names_rail(nic.name, rail.name)) known = &nic.place;
  }
  topology::Place place =
      known != nullptr ? *known : topology::Place{.pci = pci, .numa = rail.numa};
  double& speed = place.bytes_per_second;
  if (rail.bytes_per_second > 0 && (speed == 0 || rail.bytes_per_second < speed))
    speed = rail.bytes_per_second;
  return place;
}

std::vector<topology::Place> Locality::places_of(const std::vector<RailInfo>& rails) const {
  std::vector<topology::Place> nics;
  nics.reserve(rails.size());
  for (const RailInfo& rail : rails) nics.push_back(place_of(rail));
  return nics;
}

topology::Costs Locality::ranked(const MemoryLocation& location, const std::vector<RailInfo>& rails,
                                 std::span<const topology::Place> nics) const {
  std::vector<topology::Place> gpus;
  std::vector<std::size_t> users(rails.size());
  for (const topology::Place& gpu : machine_.gpus) {
    const topology::Costs given = mapped(gpu.pci, rails);
    if (given.empty()) gpus.push_back(gpu);
    for (std::size_t i = 0; i < given.size(); ++i) users[i] += given[i] == 0 ? 1 : 0;
  }
  if (const auto gpu = std::ranges::find(gpus, location.gpu, &topology::Place::pci);
      gpu != gpus.end()) {
    return topology::rank_for_gpus(gpus, nics, users)[static_cast<std::size_t>(gpu - gpus.begin())];
  }
  std::vector<topology::Place> nodes;
  for (const int number : location.nodes) {
    if (const topology::NumaNode* node = machine_.node(number)) nodes.push_back(node->place);
  }
  return topology::rank_for_host(nodes, nics);
}

topology::Costs Locality::mapped(const std::optional<topology::PciAddress>& gpu,
                                 const std::vector<RailInfo>& rails) const {
  const auto entry = gpu ? mapped_.find(*gpu) : mapped_.end();
  if (entry == mapped_.end()) return {};
  return only(rails,
              [&](std::size_t rail) { return any_names_rail(entry->second, rails[rail].name); });
}

topology::Costs Locality::pinned(const std::vector<RailInfo>& rails) const {
  std::vector<std::string> names(rails.size());
  std::ranges::transform(rails, names.begin(), &RailInfo::name);
  return only(rails, [&](std::size_t rail) {
    const std::size_t position = position_by_name(names, names[rail]);
    return std::ranges::any_of(host_nics_, [&](const std::string& nic) {
      return is_position(nic) ? read_size(nic) == position : names_rail(nic, rails[rail].name);
    });
  });
}

topology::Costs Locality::costs(const MemoryLocation& location,
                                const std::vector<RailInfo>& rails) const {
  const topology::Costs given = location.on_host ? pinned(rails) : mapped(location.gpu, rails);
  return given.empty() ? ranked(location, rails, places_of(rails)) : given;
}

// A stream's chunks follow its rate, so a slower link adds to a faster one unless it is far slower.
topology::Costs Locality::stream_costs(const MemoryLocation& location,
                                       const std::vector<RailInfo>& rails) const {
  std::vector<topology::Place> nics = places_of(rails);
  double fastest = 0;
  for (const topology::Place& nic : nics) fastest = std::max(fastest, nic.bytes_per_second);
  for (topology::Place& nic : nics) {
    if (nic.bytes_per_second > fastest / 10) nic.bytes_per_second = fastest;
  }
  return ranked(location, rails, nics);
}

}  // namespace railio::detail
