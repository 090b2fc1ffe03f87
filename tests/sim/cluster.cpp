#include "tests/sim/cluster.h"

namespace railio::sim {

Cluster::Cluster(std::uint64_t seed, bool narrate, Options given)
    : random(seed),
      world(seed, {up_to({1, 1, 100, 2000}), up_to({1, 1, 50})}),
      options(std::move(given)),
      narrate_(narrate) {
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
  constexpr std::size_t page_bytes = 4096;
  Bytes memory(slots * Slot::bytes + 2 * page_bytes);
  const std::size_t lead =
      page_bytes - reinterpret_cast<std::uintptr_t>(memory.data()) % page_bytes + 16;
  const std::span pool = std::span(memory).subspan(lead, slots * Slot::bytes);
  const IOEngine engine = world.add_engine(fmt::format("node{}", nodes.size()), nics, own);
  const Region region = engine.register_memory(pool).value();
  const Region spare = engine.register_memory(pool.last(Slot::bytes)).value();
  nodes.push_back({std::move(memory), pool, engine, region, spare, rails_, kind});
}

std::size_t Cluster::any_node() {
  while (true) {
    if (const std::size_t node = below(nodes.size()); !nodes[node].crashed) return node;
  }
}

}  // namespace railio::sim
