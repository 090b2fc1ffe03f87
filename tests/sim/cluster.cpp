#include "tests/sim/cluster.h"

#include <sys/mman.h>
#include <unistd.h>

namespace railio::sim {

Cluster::Cluster(std::uint64_t seed, bool narrate, Options given, bool with_files)
    : random(seed),
      world(seed, {up_to({1, 1, 100, 2000}), up_to({1, 1, 50})}),
      options(std::move(given)),
      narrate_(narrate),
      with_files_(with_files) {
  if (with_files) world.disk_fate = [this] { return disk_fate(); };
  has_rdma = !one_in(5);
  has_tcp = !has_rdma || one_in(2);
  infiniband_ = one_in(6);
  rail_only_ = one_in(2);
  rails_ = 1 + below(3);
  if (!has_rdma) options.backends = {"tcp"};
  if (!has_tcp) options.backends = {"rdma"};
  options.log_level = narrate ? LogLevel::info : LogLevel::off;
  options.chunk_bytes = any_of({1024U, 3000U, 16384U});
  options.window_bytes = any_of({4096U, 16384U, 1U << 20U});
  options.frame_bytes = any_of({4096U, 16384U});
  options.post_batch = any_of({1U, 4U, 64U});
  options.notification_depth = any_of({1U, 4U});
  options.qps_per_nic = 1 + below(2);
  options.tcp_connections = 1 + below(2);
  if (one_in(4)) options.high_traffic_class = std::optional<std::uint64_t>(160);
  tell("rdma {}, tcp {}, {} rails, rail-only {}", has_rdma, has_tcp, rails_, rail_only_);
  for (std::uint64_t count = one_in(4) ? 3 : 2; count > 0; --count) add_node();
}

World::DiskFate Cluster::disk_fate() {
  if (!has_bad_disks || !one_in(60)) return {up_to({1, 100}), 0};
  if (one_in(3)) {
    tell("a disk's request fails");
    disk_failed = true;
    return {up_to({100}), any_of({EIO, ENOSPC})};
  }
  const detail::Duration time = up_to({3000, 100'000, 5'000'000});
  tell("a disk's request takes {} s", Seconds(time).count());
  disk_delays += time;
  return {time, 0};
}

void Cluster::add_node(std::uint16_t port) {
  std::vector<Profile> nics;
  const char* kind =
      infiniband_ ? "infiniband" : any_of({"mlx5", "bnxt_re", "ionic", "irdma", "minimal"});
  for (std::size_t rail = 0; rail < rails_; ++rail) {
    Profile& nic = nics.emplace_back(profile(kind));
    // Failover opens more lanes than such a device has room for. That is tested by itself.
    nic.true_responder_slots = 1 << 20;
    if (rail_only_) nic.network = nic.subnet = static_cast<std::uint8_t>(rail);
    if (rail > 0 && one_in(4)) nic.gigabits = 25;
    nic.bytes_per_second = any_of({0.0, 0.0, 1e8, 1e7});
  }
  Options own = options;
  own.port = port;
  // A mapping of the same file shows what a file region holds.
  constexpr std::size_t bytes = slots * Slot::bytes;
  const bool is_file = with_files_ && (nodes.empty() || one_in(2));
  const std::size_t lead = is_file ? 0 : 16;
  const detail::UniqueFd file([&] { return is_file ? memfd_create("pool", MFD_CLOEXEC) : -1; });
  void* const start = is_file && ftruncate(file.get(), bytes) != 0
                          ? MAP_FAILED
                          : mmap(nullptr, lead + bytes, PROT_READ | PROT_WRITE,
                                 is_file ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, file.get(), 0);
  if (start == MAP_FAILED) throw std::runtime_error("there is no memory for a pool");
  std::shared_ptr<void> memory(start, [lead](void* mapping) { munmap(mapping, lead + bytes); });
  const std::span pool(static_cast<std::byte*>(start) + lead, bytes);
  const IOEngine engine = world.add_engine(fmt::format("node{}", nodes.size()), nics, own);
  const Region region = (is_file ? engine.register_file(fmt::format("/proc/self/fd/{}", file.get()),
                                                        {.access = Access::write})
                                 : engine.register_memory(pool))
                            .value();
  const Region spare = engine.register_memory(pool.last(Slot::bytes)).value();
  nodes.push_back({std::move(memory), pool, engine, region, spare, rails_, kind});
}

std::size_t Cluster::any_node() {
  while (true) {
    if (const std::size_t node = below(nodes.size()); !nodes[node].crashed) return node;
  }
}

}  // namespace railio::sim
