#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "topology/machine.h"

/// Which NICs should carry which memory. It depends on nothing but its arguments, so every process
/// of a node works out the same shares.
namespace railio::topology {

/// For each NIC, what it costs some memory to use it. The chosen ones cost 0. A step away costs a
/// GPU more than the longest way costs host memory, which crosses sockets far better.
using Costs = std::vector<std::uint8_t>;

/// Under a third of the fastest NIC's speed: it loses to any that is not, however near it is.
std::vector<bool> slow_nics(std::span<const Place> nics);

/// For each of the GPUs. Those that tie for their nearest NICs share them out evenly. `users`
/// counts, for each NIC, the other GPUs that have it already.
std::vector<Costs> rank_for_gpus(std::span<const Place> gpus, std::span<const Place> nics,
                                 std::vector<std::size_t> users = {});

/// For memory that lies in all of these NUMA nodes; with none, it is not known where.
Costs rank_for_host(std::span<const Place> nodes, std::span<const Place> nics);

}  // namespace railio::topology
