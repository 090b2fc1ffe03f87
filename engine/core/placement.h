#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "engine/routing/locality.h"
#include "topology/numa.h"

namespace railio::detail {

class Core;

/// Says where memory lies, and keeps the engine's own threads and buffers near it. It never binds a
/// caller's thread, and uses only CPUs that the thread which made the engine could.
class Placement {
 public:
  explicit Placement(Core& core) : core_(core), allowed_(topology::allowed_cpus()) {}

  /// Once the backends have started, with the names of all their rails, usable or not.
  Status start(const std::vector<std::string>& rails);

  // From any thread, without the engine's lock.
  const Locality& locality() const { return locality_; }
  Home home_of(const Memory& memory) const;
  /// Runs `work` on a thread near `home`, so that what it allocates lies there, and waits for it.
  void run_near(const Home& home, const std::function<void()>& work) const;

  // With the lock.
  void add_worker(std::thread& thread) { workers_.push_back(thread.native_handle()); }
  /// Workers follow the NUMA nodes of the open regions.
  void region_opened(const Home& home) { count_region(home, 1); }
  void region_closed(const Home& home) { count_region(home, -1); }
  /// The `turn`-th of the workers that are nearest to a rail.
  unsigned worker_for(const RailInfo& rail, std::uint64_t turn) const;

 private:
  void count_region(const Home& home, int change);
  std::vector<int> nodes_of_worker(std::size_t worker) const;
  bool binds() const;

  Core& core_;
  const topology::Cpus allowed_;
  Locality locality_;
  std::vector<pthread_t> workers_;
  std::map<int, int> regions_in_node_;
  mutable std::atomic<bool> warned_ = false;
};

}  // namespace railio::detail
