#include "engine/base/nic_lists.h"
#include "engine/base/text.h"
#include "engine/doctor/doctor.h"
#include "engine/transport/transport.h"
#include "topology/machine.h"

namespace railio {
namespace detail {
namespace {

std::optional<int> numa_of(const topology::Place& place) {
  return place.numa == topology::unknown ? std::nullopt : std::optional(place.numa);
}

std::string pci_of(const topology::Place& place) { return place.pci ? to_string(*place.pci) : ""; }

/// `names` are all that the option `gpu_nics` may name.
Result<Topology> survey(topology::Machine machine, const Options& options,
                        const std::vector<RailInfo>& rails, const std::vector<std::string>& names,
                        std::vector<Topology::Skipped> skipped) {
  RAILIO_TRY_GET(locality, Locality::create(std::move(machine), options, names));
  std::vector<topology::Place> places;
  places.reserve(rails.size());
  for (const RailInfo& rail : rails) places.push_back(locality.place_of(rail));
  const std::vector<bool> slow = topology::slow_nics(places);

  Topology result;
  result.skipped = std::move(skipped);
  for (std::size_t i = 0; i < rails.size(); ++i) {
    result.nics.push_back({rails[i].name, pci_of(places[i]), numa_of(places[i]),
                           places[i].bytes_per_second, slow[i]});
  }
  const auto row = [&](const topology::Place& place, const MemoryLocation& location) {
    Topology::Memory memory{pci_of(place), numa_of(place), {}};
    const topology::Costs costs = locality.costs(location, rails);
    for (std::size_t i = 0; i < rails.size(); ++i)
      memory.links.push_back({std::string(to_string(distance(place, places[i]))), costs[i] == 0});
    return memory;
  };
  for (const topology::Place& gpu : locality.machine().gpus)
    result.gpus.push_back(row(gpu, locality.locate(gpu.pci)));
  for (const topology::NumaNode& node : locality.machine().nodes)
    result.numa_nodes.push_back(row(node.place, {.nodes = {node.place.numa}, .on_host = true}));
  return result;
}

/// Some NCCL files give only addresses, and leave the rest to the node that they are for.
Result<topology::Machine> identify_devices(topology::Machine file, const std::string& path) {
  if (file.others.empty() || (!file.gpus.empty() && !file.nics.empty())) return file;
  const topology::Machine seen = topology::this_machine().value_or(topology::Machine());
  if (std::ranges::any_of(file.others, [&](auto& device) { return seen.find(*device.pci); }))
    return corrected(seen, file);
  if (!file.gpus.empty() || !file.nics.empty()) return file;
  return fail(ErrorCode::invalid_argument,
              "{}: it gives no class for its devices, and they are not this node's, so GPUs cannot "
              "be told from NICs; read it on the node that it describes",
              path);
}

}  // namespace

BackendContext bare_context(const Options& options, const Platform& platform) {
  BackendContext context;
  context.options = options;
  context.log = [](LogLevel, std::string_view) {};
  context.random = platform.random;
  context.now = [clock = platform.clock] { return clock->now(); };
  context.defer = [](Seconds, const std::function<void()>&) {};
  context.skip = [](const std::string&, const Error&) {};
  context.run_all = [executor = platform.executor](auto tasks) { executor->run_all(tasks); };
  return context;
}

Result<Topology> inspect_topology(const Options& options, const Platform& platform) {
  RAILIO_TRY_GET(resolved, options.resolved());
  const auto seen = platform.machine();
  if (!seen && resolved.topology->empty()) return fail(ErrorCode::device, "{}", seen.error());
  RAILIO_TRY_GET(machine, machine_for(resolved, seen.value_or(topology::Machine())));

  std::vector<Topology::Skipped> skipped;
  BackendContext context = bare_context(resolved, platform);
  context.skip = [&](const std::string& name, const Error& why) {
    skipped.push_back({name, why.message});
  };
  Transports transports;
  RAILIO_TRY(start_transports(platform.backends, context, transports));
  std::vector<RailInfo> rails;
  for (const Transport& transport : transports) {
    if (transport.absence && skipped.empty())
      skipped.push_back({transport.name, transport.absence->message});
    if (transport.is_one_sided && rails.empty()) rails = transport.rails.infos();
  }
  std::vector<std::string> names = rail_names(transports);
  for (const Topology::Skipped& port : skipped) names.push_back(port.name);
  return survey(std::move(machine), resolved, rails, names, std::move(skipped));
}

}  // namespace detail

Result<Topology> inspect_topology(const Options& options) {
  return detail::system_platform().and_then([&](const detail::Platform& platform) {
    return detail::inspect_topology(options, platform);
  });
}

Result<Topology> inspect_topology_file(const std::string& path, const Options& options) {
  using namespace detail;
  RAILIO_TRY_GET(resolved, options.resolved());
  if (options.topology.given()) {
    return fail(ErrorCode::invalid_argument,
                "option topology: it corrects this node, and cannot go with the file {}", path);
  }
  auto file = topology::read_file(path);
  if (!file) return fail(ErrorCode::invalid_argument, "{}", file.error());
  RAILIO_TRY_GET(machine, identify_devices(std::move(*file), path));

  std::vector<RailInfo> rails;
  std::vector<std::string> names;
  std::vector<Topology::Skipped> skipped;
  for (const auto& [name, place] : machine.nics) {
    if (!resolved.nics->empty() && !any_names_rail(*resolved.nics, name)) {
      skipped.push_back({name, "the option nics does not list it"});
    } else if (any_names_rail(*resolved.exclude_nics, name)) {
      skipped.push_back({name, "the option exclude_nics lists it"});
    } else {
      rails.push_back({name, pci_of(place), place.bytes_per_second});
    }
    names.push_back(name);
  }
  for (const std::string& wanted : *resolved.nics) {
    if (std::ranges::none_of(machine.nics,
                             [&](auto& nic) { return names_rail(wanted, nic.name); })) {
      return fail(ErrorCode::invalid_argument, "option nics: {} has no NIC {}", path, wanted);
    }
  }
  return survey(std::move(machine), resolved, rails, names, std::move(skipped));
}

}  // namespace railio
