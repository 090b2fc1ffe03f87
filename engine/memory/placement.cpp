#include "engine/memory/placement.h"

#include <pthread.h>

#include "engine/runtime/threads.h"

namespace railio::detail {

Status Placement::start(const topology::Expected<topology::Machine>& seen,
                        const std::vector<std::string>& rails) {
  if (!seen)
    runtime_.log(LogLevel::warning, "{}; all NICs will count as equally near", seen.error());
  return machine_for(runtime_.options, seen.value_or(topology::Machine()))
      .and_then([&](topology::Machine machine) {
        return Locality::create(std::move(machine), runtime_.options, rails);
      })
      .map([this](Locality made) { locality_ = std::move(made); });
}

MemoryLocation Placement::locate(const Memory& memory) const {
  if (memory.address == nullptr) return {.on_host = true};
  if (!memory.gpu) return {.nodes = nodes_of_pages_(memory.address, memory.size), .on_host = true};
  const Result<std::string> address = memory.gpu->runtime->pci_address(memory.gpu->device);
  MemoryLocation location = locality_.locate(topology::PciAddress::parse(address.value_or("")));
  const topology::Machine& machine = locality_.machine();
  if (machine.nics.size() > 1 && (!location.gpu || machine.find(*location.gpu) == nullptr) &&
      !warned_.exchange(true)) {
    runtime_.log(
        LogLevel::warning,
        "GPU {} is not in the PCI tree, so all NICs count as equally near it; set the option "
        "topology or gpu_nics",
        address.value_or(std::to_string(memory.gpu->device)));
  }
  return location;
}

void Placement::run_near(const Memory& memory, const Task& work) const {
  const std::vector<int> nodes = binds() ? locate(memory).nodes : std::vector<int>();
  if (nodes.empty()) return work();
  run_on_threads({&work, 1}, [&] {
    topology::bind_thread(pthread_self(), cpus_near(locality_.machine(), nodes, allowed_));
  });
}

void Placement::count_region(const MemoryLocation& location, int change) {
  std::map<int, int>& counts = *regions_in_node_;
  const std::size_t before = counts.size();
  for (const int node : location.nodes) {
    counts[node] += change;
    if (counts[node] == 0) counts.erase(node);
  }
  if (counts.size() == before || !binds()) return;
  for (std::size_t i = 0; i < workers_->size(); ++i) {
    topology::bind_thread((*workers_)[i],
                          cpus_near(locality_.machine(), nodes_of_worker(i), allowed_));
  }
}

// With a worker for each node, each takes one. With fewer, each may run on any.
std::vector<int> Placement::nodes_of_worker(std::size_t worker) const {
  std::vector<int> nodes;
  nodes.reserve(regions_in_node_->size());
  for (const auto& [node, regions] : *regions_in_node_) nodes.push_back(node);
  if (nodes.empty() || nodes.size() > workers_->size()) return nodes;
  return {nodes[worker % nodes.size()]};
}

unsigned Placement::worker_for(const RailInfo& rail, std::uint64_t turn) const {
  const int node = locality_.place_of(rail).numa;
  std::vector<unsigned> near;
  for (unsigned i = 0; binds() && i < workers_->size(); ++i) {
    if (std::ranges::count(nodes_of_worker(i), node) > 0) near.push_back(i);
  }
  if (!near.empty()) return near[turn % near.size()];
  return static_cast<unsigned>(turn % std::max<std::size_t>(1, workers_->size()));
}

}  // namespace railio::detail
