#include "engine/core/placement.h"

#include <algorithm>

#include "engine/base/errors.h"
#include "engine/base/text.h"
#include "engine/core/core.h"
#include "engine/runtime/threads.h"

namespace railio::detail {

Status Placement::start(const std::vector<std::string>& rails) {
  const topology::Expected<topology::Machine> seen = core_.platform.machine();
  if (!seen) core_.log(LogLevel::warning, "{}; all NICs will count as equally near", seen.error());
  auto locality = machine_for(core_.options, seen.value_or(topology::Machine()))
                      .and_then([&](topology::Machine machine) {
                        return Locality::create(std::move(machine), core_.options, rails);
                      });
  RAILIO_TRY(locality);
  locality_ = std::move(*locality);
  const auto pins = [&](const BackendSlot& slot) {
    return slot.path == Path::direct && !locality_.pinned(slot.rails).empty();
  };
  if (!core_.options.host_nics->empty() && std::ranges::none_of(core_.backends, pins)) {
    core_.log(LogLevel::warning, "option host_nics is ignored: '{}' picks no NIC that can serve",
              joined(*core_.options.host_nics));
  }
  return {};
}

bool Placement::binds() const {
  return *core_.options.numa && locality_.machine().nodes.size() > 1;
}

Home Placement::home_of(const Memory& memory) const {
  if (!memory.gpu)
    return {.nodes = core_.platform.nodes_of_pages(memory.address, memory.size), .on_host = true};
  const Result<std::string> address = memory.gpu->runtime->pci_address(memory.gpu->device);
  Home home = locality_.home_of(topology::PciAddress::parse(address.value_or("")));
  const topology::Machine& machine = locality_.machine();
  if (machine.nics.size() > 1 && (!home.gpu || machine.find(*home.gpu) == nullptr) &&
      !warned_.exchange(true)) {
    core_.log(LogLevel::warning,
              "GPU {} is not in the PCI tree, so all NICs count as equally near it; set the option "
              "topology or gpu_nics",
              address.value_or(std::to_string(memory.gpu->device)));
  }
  return home;
}

void Placement::run_near(const Home& home, const std::function<void()>& work) const {
  if (!binds() || home.nodes.empty()) return work();
  SideThread(work, [&] {
    topology::bind_thread(pthread_self(), cpus_near(locality_.machine(), home.nodes, allowed_));
  }).join();
}

void Placement::count_region(const Home& home, int change) {
  const std::size_t before = regions_in_node_.size();
  for (const int node : home.nodes) {
    regions_in_node_[node] += change;
    if (regions_in_node_[node] == 0) regions_in_node_.erase(node);
  }
  if (regions_in_node_.size() == before || !binds()) return;
  for (std::size_t i = 0; i < workers_.size(); ++i) {
    topology::bind_thread(workers_[i],
                          cpus_near(locality_.machine(), nodes_of_worker(i), allowed_));
  }
}

// With a worker for each node they are dealt out, and with fewer each may run on any.
std::vector<int> Placement::nodes_of_worker(std::size_t worker) const {
  std::vector<int> nodes;
  nodes.reserve(regions_in_node_.size());
  for (const auto& [node, regions] : regions_in_node_) nodes.push_back(node);
  if (nodes.empty() || nodes.size() > workers_.size()) return nodes;
  return {nodes[worker % nodes.size()]};
}

unsigned Placement::worker_for(const RailInfo& rail, std::uint64_t turn) const {
  const int node = locality_.place_of(rail).numa;
  std::vector<unsigned> near;
  for (unsigned i = 0; binds() && i < workers_.size(); ++i) {
    if (std::ranges::count(nodes_of_worker(i), node) > 0) near.push_back(i);
  }
  return near.empty() ? static_cast<unsigned>(turn % core_.workers.size())
                      : near[turn % near.size()];
}

}  // namespace railio::detail
