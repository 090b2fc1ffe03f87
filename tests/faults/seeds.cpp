// Many faults at once, from seeds. `railio-simulate tell KIND SEED` shows what one does.
#include "tests/sim/scenario.h"
#include "tests/support/check.h"

namespace railio::test {
namespace {

const std::vector<std::string> no_problems;

std::map<std::string, std::uint64_t> run_seeds(sim::Verdict (*scenario)(std::uint64_t, bool),
                                               std::uint64_t first, std::uint64_t count) {
  std::map<std::string, std::uint64_t> reached;
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    CAPTURE(seed);
    const sim::Verdict verdict = scenario(seed, false);
    CHECK(verdict.problems == no_problems);
    for (const auto& [what, times] : verdict.reached) reached[what] += times;
  }
  return reached;
}

TEST_CASE("channels and atomics hold in each of a few hundred scenarios", "[many-seeds]") {
  auto reached = run_seeds(sim::run_channel_scenario, 0, 400);
  for (const char* what :
       {"moves on mlx5", "moves on bnxt_re", "moves on ionic", "moves on irdma", "moves on minimal",
        "moves on infiniband", "fall-backs", "result peer_lost", "writes through windows",
        "atomics on a NIC", "unknown outcomes"}) {
    INFO(what);
    CHECK(reached[what] >= 5);
  }
}

TEST_CASE("the promises hold in each of a few hundred scenarios", "[many-seeds]") {
  auto reached = run_seeds(sim::run_scenario, 0, 400);
  for (const char* what :
       {"chunks retried", "stalls", "fall-backs", "reconnections", "peer lost",
        "late packets that landed", "leases ended well", "leases ended badly", "result cancelled",
        "result deadline", "result revoked", "result closed"}) {
    INFO(what);
    CHECK(reached[what] >= 10);
  }
}

TEST_CASE("the promises hold in each of a few hundred scenarios with packing", "[many-seeds]") {
  auto reached = run_seeds(sim::run_packing_scenario, 0, 300);
  for (const char* what :
       {"rails that packed all", "rails with both paths", "chunks retried", "stalls", "peer lost",
        "late packets that landed", "result cancelled", "result revoked", "result closed"}) {
    INFO(what);
    CHECK(reached[what] >= 10);
  }
}

TEST_CASE("the promises hold in each of a few hundred scenarios with files", "[many-seeds]") {
  auto reached = run_seeds(sim::run_file_scenario, 0, 300);
  for (const char* what : {"disk errors", "syncs", "chunks retried", "peer lost",
                           "result cancelled", "result revoked", "result deadline"}) {
    INFO(what);
    CHECK(reached[what] >= 10);
  }
}

TEST_CASE("the last write that succeeded wins, in each of a few hundred scenarios",
          "[many-seeds]") {
  auto reached = run_seeds(sim::run_retry_scenario, 0, 300);
  for (const char* what : {"reconnects", "peer lost", "tokens refused", "result peer_lost",
                           "result cancelled", "result deadline", "result revoked"}) {
    INFO(what);
    CHECK(reached[what] >= 10);
  }
}

TEST_CASE("one seed gives one run", "[seeds]") {
  for (const auto scenario : {sim::run_scenario, sim::run_channel_scenario}) {
    for (std::uint64_t seed = 0; seed < 8; ++seed) {
      CAPTURE(seed, scenario == sim::run_scenario);
      CHECK(scenario(seed, false).trace == scenario(seed, false).trace);
    }
    CHECK(scenario(0, false).trace != scenario(1, false).trace);
  }
}

TEST_CASE("as many further scenarios as a sanitizer has time for", "[seeds]") {
  CHECK(run_seeds(sim::run_scenario, 400, 20)["chunks retried"] > 0);
  CHECK(run_seeds(sim::run_packing_scenario, 400, 12)["rails that packed all"] > 0);
  CHECK(run_seeds(sim::run_file_scenario, 400, 12)["syncs"] > 0);
  CHECK(run_seeds(sim::run_channel_scenario, 400, 40)["moves"] > 0);
  CHECK(run_seeds(sim::run_retry_scenario, 400, 12)["reconnects"] > 0);
}

// A seed holds its course only while the simulator and the engine draw their numbers as they do.
TEST_CASE("seeds that have found a fault", "[seeds]") {
  for (const std::uint64_t seed :
       {// A session that was still waiting for its last lane when all its rails went.
        1592U, 1872U, 4221U, 4834U, 6424U, 7381U,
        // A peer that connected while a port's addresses were gone.
        1947U, 2110U, 3343U, 5076U, 8016U, 8575U,
        // Addresses that came back while the port was down.
        7998U, 15608U,
        // A queue pair that could be neither stopped nor destroyed before it was connected.
        43075U}) {
    CAPTURE(seed);
    CHECK(sim::run_scenario(seed).problems == no_problems);
  }
  // A read whose deadline passed while its peer was being closed.
  CHECK(sim::run_retry_scenario(7636).problems == no_problems);
}

}  // namespace
}  // namespace railio::test
