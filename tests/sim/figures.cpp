#include "tests/sim/figures.h"

#include <fmt/core.h>
#include <malloc.h>
#include <sys/resource.h>

#include <algorithm>

#include "tests/sim/world.h"
#include "tests/support/must.h"

namespace railio::sim {
namespace {

using std::chrono::microseconds;

/// Assumed, and not measured: a driver call that makes or destroys a queue pair, and a LAN.
constexpr World::Delays usual_delays{microseconds(1000), microseconds(50)};

std::vector<Profile> rails_of_400g(std::size_t count) {
  std::vector<Profile> nics(count, profile("mlx5"));
  for (std::size_t rail = 0; rail < count; ++rail) {
    nics[rail].bytes_per_second = 50e9;
    nics[rail].network = nics[rail].subnet = static_cast<std::uint8_t>(rail);
  }
  return nics;
}

/// The longest time between the ends of two transfers, which run one after another while a link
/// fails.
Seconds longest_pause(std::uint64_t seed, Fabric::NicId nic, Fabric::Link fault) {
  constexpr std::size_t size = 16 << 20;
  Bytes source(size, std::byte{1});
  Bytes sink(size);
  World world(seed, usual_delays);
  const Options options{.backends = {"rdma"}, .log_level = LogLevel::off};
  const IOEngine from = world.add_engine("from", rails_of_400g(2), options);
  const IOEngine to = world.add_engine("to", rails_of_400g(2), options);
  const Region owned = to.register_memory(sink).value();
  const Session session =
      from.session(from.register_memory(source).value(), from.attach(owned.descriptor()).value())
          .value();
  Seconds longest{};
  for (int round = 0; round < 12; ++round) {
    const Seconds start = world.elapsed();
    const Transfer transfer =
        (seed % 2 == 0 ? session.write(0, 0, size) : session.read(0, 0, size)).value();
    if (round == 6) {
      world.run_for(microseconds(seed * 17 % 150));
      world.fabric().set_link(nic, fault);
    }
    // Not wait(), whose polling of simulated connections would add time of its own.
    while (!transfer.done()) world.turn(detail::never);
    test::must(transfer.wait());
    longest = std::max(longest, round >= 6 ? world.elapsed() - start : Seconds());
  }
  return longest;
}

std::size_t heap_bytes() {
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

}  // namespace

bool measure_failover() {
  bool met = true;
  for (const auto& [name, fault, target] :
       {std::tuple("a port goes down", Fabric::Link::port_down, 0.010),
        std::tuple("silent loss", Fabric::Link::black_hole, 0.100)}) {
    for (const std::size_t host : {0U, 1U}) {
      Seconds worst{};
      for (std::uint64_t seed = 0; seed < 10; ++seed)
        worst = std::max(worst, longest_pause(seed, {host, 0}, fault));
      met &= worst.count() < target;
      fmt::print(
          "{} at the {}: the longest transfer took {:.1f} ms in 10 runs (target: under {:.0f})\n",
          name, host == 0 ? "initiator" : "target", worst.count() * 1e3, target * 1e3);
    }
  }
  return met;
}

bool measure_scale(std::size_t nodes) {
  constexpr std::size_t nics = 8;
  constexpr std::size_t size = 2 << 20;
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);

  std::vector<Bytes> pools(nodes, Bytes(2 * size, std::byte{1}));
  World world(1, usual_delays);
  std::vector<IOEngine> engines;
  std::vector<Region> regions;
  for (Bytes& pool : pools) {
    std::fill_n(pool.begin(), size, std::byte{7});
    engines.push_back(world.add_engine("node", rails_of_400g(nics), {.backends = {"rdma"}}));
    regions.push_back(engines.back().register_memory(pool).value());
  }
  const auto memory = [&] { return heap_bytes() + world.fabric().counts().pinned_bytes; };
  const std::size_t memory_before = memory();
  const auto finish = [&](const auto& all) {
    while (!std::ranges::all_of(all, &Completion::done)) world.turn(detail::never);
  };
  // In each round every node takes a new peer, and writes to it.
  for (std::size_t offset = 1; offset < nodes; ++offset) {
    std::vector<Pending<RemoteRegion>> remotes;
    std::vector<Transfer> transfers;
    for (std::size_t i = 0; i < nodes; ++i)
      remotes.push_back(engines[i].attach_async(regions[(i + offset) % nodes].descriptor()));
    finish(remotes);
    for (std::size_t i = 0; i < nodes; ++i) {
      transfers.push_back(
          engines[i].write(regions[i], 0, remotes[i].wait().value(), size, size).value());
    }
    finish(transfers);
    test::must(wait_all(transfers));
    for (Bytes& pool : pools) {
      if (std::ranges::count(pool, std::byte{7}) != 2 * size)
        throw std::runtime_error("wrong bytes");
      std::fill_n(pool.begin() + size, size, std::byte{1});
    }
  }
  world.run_for(Seconds(0.1));
  const auto peers = static_cast<double>(nodes * (nodes - 1));
  const double qps = static_cast<double>(world.fabric().counts().qps) / peers;
  const double mib = static_cast<double>(memory() - memory_before) / peers / (1 << 20);
  fmt::print(
      "{} nodes of {} NICs, all to all, every byte checked. For each peer, both ways: {:.0f} QPs "
      "and {:.2f} MiB\n",
      nodes, nics, qps, mib);
  fmt::print(
      "At 1,024 nodes, by multiplying: {:.0f} QPs on each NIC, and {:.0f} MiB on each node\n",
      qps * 1023 / nics, mib * 1023);
  return world.fabric().violations().empty();
}

}  // namespace railio::sim
