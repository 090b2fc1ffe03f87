#pragma once

#include <pthread.h>

#include <thread>

#include "engine/memory/locality.h"
#include "engine/runtime/runtime.h"
#include "topology/numa.h"

namespace railio::detail {

/// Says where memory lies, and keeps the engine's own threads and buffers near it. It never binds a
/// caller's thread, and uses only CPUs that the thread which made the engine could.
class Placement {
 public:
  using NodesOfPages = std::function<std::vector<int>(const void* address, std::size_t size)>;

  Placement(const Runtime& runtime, NodesOfPages nodes_of_pages)
      : runtime_(runtime), nodes_of_pages_(std::move(nodes_of_pages)) {}

  /// Once the backends have started, with the names of all their rails, usable or not.
  Status start(const topology::Expected<topology::Machine>& seen,
               const std::vector<std::string>& rails);

  const Locality& locality() const { return locality_; }
  MemoryLocation locate(const Memory& memory) const;
  /// Runs `work` on a thread near the memory, so that what it allocates lies there, and waits for
  /// it.
  void run_near(const Memory& memory, const Task& work) const;

  void add_worker(std::jthread& thread) { workers_->push_back(thread.native_handle()); }
  /// Workers follow the NUMA nodes of the open regions.
  void region_opened(const MemoryLocation& location) { count_region(location, 1); }
  void region_closed(const MemoryLocation& location) { count_region(location, -1); }
  /// The `turn`-th of the workers that are nearest to a rail.
  unsigned worker_for(const RailInfo& rail, std::uint64_t turn) const;

 private:
  void count_region(const MemoryLocation& location, int change);
  std::vector<int> nodes_of_worker(std::size_t worker) const;
  bool binds() const { return *runtime_.options.numa && locality_.machine().nodes.size() > 1; }

  const Runtime& runtime_;
  const NodesOfPages nodes_of_pages_;
  const topology::Cpus allowed_ = topology::allowed_cpus();
  Locality locality_;
  Guarded<std::vector<pthread_t>> workers_;
  Guarded<std::map<int, int>> regions_in_node_;
  mutable std::atomic<bool> warned_ = false;
};

}  // namespace railio::detail
