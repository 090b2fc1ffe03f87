#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "topology/machine.h"

/// Which NICs should carry which memory. It depends on nothing but its arguments, so every process
/// of a node works out the same shares.
namespace railio::topology {

/// For each NIC, what it costs some memory to use it. The chosen ones cost 0. One hop costs a
/// GPU more than any distance costs host memory, which crosses sockets far better.
using Costs = std::vector<std::uint8_t>;

/// NICs under a third of the fastest one's speed. They rank below all others, however near.
std::vector<bool> slow_nics(std::span<const Place> nics);

/// For each of the GPUs. Those that tie for their nearest NICs share them out evenly. `users`
/// counts, for each NIC, the other GPUs that have it already.
std::vector<Costs> rank_for_gpus(std::span<const Place> gpus, std::span<const Place> nics,
                                 std::vector<std::size_t> users = {});

/// For memory that lies in all of these NUMA nodes; with none, it is not known where.
Costs rank_for_host(std::span<const Place> nodes, std::span<const Place> nics);

}  // namespace railio::topology
