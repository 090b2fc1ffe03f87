#pragma once

#include <pthread.h>

#include <cstddef>
#include <span>
#include <vector>

#include "topology/machine.h"

namespace railio::topology {

using Cpus = std::vector<unsigned>;

/// The NUMA nodes that hold a fair share of a sample of the range's pages, in rising order. Empty
/// if none is resident, or the kernel will not say.
std::vector<int> nodes_of_pages(const void* address, std::size_t size);

/// The CPUs that the calling thread may run on, in rising order.
Cpus allowed_cpus();
/// Those of `allowed` that are in these nodes, or all of them if none is.
Cpus cpus_near(const Machine& machine, std::span<const int> nodes, const Cpus& allowed);
/// Failure is ignored, since binding affects only speed.
void bind_thread(pthread_t thread, const Cpus& cpus);

}  // namespace railio::topology
