// What threads that wait for other things cost small transfers, in real time.
#include <fmt/core.h>

#include <algorithm>
#include <thread>

#include "railio/railio.h"
#include "tests/sim/figures.h"
#include "tests/support/must.h"

namespace railio::sim {
namespace {

using test::must;

constexpr std::size_t waiting_threads = 256;

double reads_per_second(const Session& session) {
  constexpr int reads = 20'000;
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < reads; ++i) must(must(session.read(0, 0, 64)).wait());
  return reads / Seconds(std::chrono::steady_clock::now() - start).count();
}

/// Half of the threads wait on leases of each engine.
double reads_beside_waiters(const Session& session, const IOEngine& from, const IOEngine& to) {
  std::vector<Lease> leases;
  std::vector<std::jthread> threads;
  for (std::size_t i = 0; i < waiting_threads; ++i) {
    leases.push_back(must((i % 2 == 0 ? from : to).lease()));
    threads.emplace_back([lease = leases.back()] { std::ignore = lease.wait(); });
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  const double rate = reads_per_second(session);
  for (const Lease& lease : leases) lease.revoke();
  return rate;
}

}  // namespace

bool measure_waiters() {
  std::vector<char> memory(128);
  const IOEngine from = must(IOEngine::create("from"));
  const IOEngine to = must(IOEngine::create("to"));
  const Region pool = must(to.register_memory(std::span(memory).first(64)));
  const Session session = must(from.session(must(from.register_memory(std::span(memory).last(64))),
                                            must(from.attach(pool.descriptor()))));
  std::vector<double> costs(15);
  for (double& cost : costs) {
    const double alone = reads_per_second(session);
    cost = 100 * (1 - reads_beside_waiters(session, from, to) / alone);
  }
  std::ranges::sort(costs);
  const double median = costs[costs.size() / 2];
  fmt::print(
      "{} waiting threads cost 64 B reads on {} {:.0f}% of their rate (rounds: {:.0f} to {:.0f}; "
      "target: 15)\n",
      waiting_threads, session.backend(), median, costs.front(), costs.back());
  return median < 15;
}

}  // namespace railio::sim
