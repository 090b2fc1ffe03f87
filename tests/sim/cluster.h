#pragma once

#include <fmt/core.h>

#include <functional>
#include <map>

#include "tests/sim/request.h"
#include "tests/sim/world.h"

namespace railio::sim {

/// The engines of one scenario, its dice, and what is planned to happen to them.
class Cluster {
 public:
  /// Each part of each request has a slot of its own, and the last of the pool is the spare's.
  static constexpr std::size_t slots = 40;

  struct Node {
    std::shared_ptr<void> memory;
    /// At a fixed place within a page, since a small MR limit makes the run depend on that.
    std::span<std::byte> pool;
    IOEngine engine;
    Region region;
    /// One slot as a region of its own, for a request to close.
    Region spare;
    std::size_t nics = 0;
    const char* kind = "";
    std::size_t slots_used = 0;
    bool spare_used = false;
    bool frozen = false;
    bool was_frozen = false;
    bool crashed = false;
    /// By the index of the node that they are of.
    std::map<std::size_t, Pending<RemoteRegion>> pools{};
    std::map<std::size_t, RemoteRegion> spares{};
  };

  Cluster(std::uint64_t seed, bool narrate, Options given = {}, bool with_files = false);

  std::uint64_t below(std::uint64_t limit) { return random() % limit; }
  bool one_in(std::uint64_t count) { return below(count) == 0; }
  template <class T>
  T any_of(std::initializer_list<T> items) {
    return items.begin()[below(items.size())];
  }
  /// Up to one of several orders of magnitude.
  detail::Duration up_to(std::initializer_list<std::uint64_t> microseconds) {
    return std::chrono::microseconds(1 + below(any_of(microseconds)));
  }

  void add_node(std::uint16_t port = 0);
  /// One that has not crashed.
  std::size_t any_node();
  void after(detail::Duration delay, std::function<void()> action) {
    plan.emplace(world.now() + delay, std::move(action));
  }

  template <class... Args>
  void tell(fmt::format_string<Args...> what, Args&&... args) const {
    if (narrate_)
      fmt::print(stderr, "{:.6f} {}\n", world.elapsed().count(),
                 fmt::format(what, std::forward<Args>(args)...));
  }

  std::mt19937_64 random;
  World world;
  Options options;
  bool has_rdma = true;
  bool has_tcp = true;
  /// A node's index is that of its host in the fabric.
  std::deque<Node> nodes;
  std::multimap<detail::TimePoint, std::function<void()>> plan;

  void note_outage(detail::Duration time) { outages_ += time; }
  /// Whether a stopped write may rightly have gone without its fence.
  bool fences_may_be_late() const {
    return outages_ + disk_delays > std::chrono::milliseconds(100);
  }
  /// A listener waits only `fence_timeout` for a broken connection to be made anew.
  bool peers_may_be_lost() const {
    return node_died || outages_ > std::chrono::milliseconds(connection_broke ? 900 : 5900);
  }

  /// All the time that slow disks have added.
  detail::Duration disk_delays{};
  bool disk_failed = false;
  /// While this is set, disks are now and then slow, or fail.
  bool has_bad_disks = false;
  bool node_died = false;
  bool connection_broke = false;
  bool device_removed = false;
  bool device_is_back = false;

 private:
  World::DiskFate disk_fate();

  const bool narrate_;
  const bool with_files_;
  /// Of control connections, all together.
  detail::Duration outages_{};
  bool infiniband_ = false;
  bool rail_only_ = false;
  std::size_t rails_ = 1;
};

/// Makes something go wrong now, and plans its mending.
void inject_fault(Cluster& cluster);

}  // namespace railio::sim
