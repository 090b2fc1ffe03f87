// What idle peers, open leases and threads that wait for other things cost small transfers, in real
// time.
#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <thread>

#include "railio/railio.h"
#include "tests/sim/figures.h"
#include "tests/support/must.h"

namespace railio::sim {
namespace {

using test::must;

/// Two engines, and a session between them.
struct Reader {
  double reads_per_second() const {
    constexpr int reads = 20'000;
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < reads; ++i) must(must(session.read(0, 0, 64)).wait());
    return reads / Seconds(std::chrono::steady_clock::now() - start).count();
  }

  IOEngine from = must(IOEngine::create("from"));
  IOEngine to = must(IOEngine::create("to"));
  Region local = must(from.allocate(64));
  Region remote = must(to.allocate(64));
  Session session = must(from.session(local, must(from.attach(remote.descriptor()))));
};

/// `ratio` gives the rate beside the bystanders, over the rate without them.
bool report(std::string_view bystanders, double most_percent,
            const std::function<double()>& ratio) {
  std::vector<double> costs(21);
  for (double& cost : costs) cost = 100 * (1 - ratio());
  std::ranges::sort(costs);
  const double median = costs[costs.size() / 2];
  fmt::print(
      "{:6} {} cost 64 B reads {:.0f}% of their rate (rounds: {:.0f} to {:.0f}; target: {})\n",
      median < most_percent ? "met" : "MISSED", bystanders, median, costs.front(), costs.back(),
      most_percent);
  return median < most_percent;
}

/// Half of the threads wait on leases of each engine.
double reads_beside_waiters(const Reader& reader, std::size_t count) {
  std::vector<Lease> leases;
  std::vector<std::jthread> threads;
  for (std::size_t i = 0; i < count; ++i) {
    leases.push_back(must((i % 2 == 0 ? reader.from : reader.to).lease()));
    threads.emplace_back([lease = leases.back()] { std::ignore = lease.wait(); });
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  const double rate = reader.reads_per_second();
  for (const Lease& lease : leases) lease.revoke();
  return rate;
}

bool measure_open_leases(const Reader& alone) {
  const Reader reader;
  std::vector<Lease> leases;
  for (int i = 0; i < 100'000; ++i) {
    for (const IOEngine& engine : {reader.from, reader.to})
      leases.push_back(must(engine.lease({.ttl = Seconds(3600)})));
  }
  return report("100,000 leases in each engine", 10,
                [&] { return reader.reads_per_second() / alone.reads_per_second(); });
}

/// The peers stand for other hosts, so they do their own work between the rounds.
bool measure_idle_peers(const Reader& alone) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  const Reader reader;
  std::vector<IOEngine> peers;
  std::vector<Session> sessions;
  const auto step_all = [&] {
    for (const IOEngine& peer : peers) peer.step();
  };
  for (int i = 0; i < 1000; ++i) {
    const IOEngine& peer =
        peers.emplace_back(must(IOEngine::create("peer", {.backends = {"tcp"}, .workers = 0})));
    static std::array<std::byte, 64> never_used;
    const Region own = must(peer.register_memory(never_used));
    for (const Region& region : {reader.local, reader.remote})
      sessions.push_back(must(peer.session(own, must(peer.attach(region.descriptor())))));
    if (i % 100 == 0) step_all();
  }
  return report("1,000 idle peers of each engine", 10, [&] {
    step_all();
    const double without = alone.reads_per_second();
    return reader.reads_per_second() / without;
  });
}

}  // namespace

bool measure_waiters() {
  const Reader reader;
  return report("256 waiting threads", 15, [&] {
    const double alone = reader.reads_per_second();
    return reads_beside_waiters(reader, 256) / alone;
  });
}

bool measure_idle() {
  const Reader alone;
  const bool leases_cost_little = measure_open_leases(alone);
  return measure_idle_peers(alone) && leases_cost_little;
}

}  // namespace railio::sim
