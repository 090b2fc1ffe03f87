// Many faults at once, from seeds. `railio-simulate tell SEED` shows what one does.
#include "tests/sim/scenario.h"
#include "tests/support/check.h"

namespace railio::test {
namespace {

const std::vector<std::string> no_problems;

TEST_CASE("the promises hold in each of a few hundred scenarios", "[seeds]") {
  std::map<std::string, std::uint64_t> reached;
  for (std::uint64_t seed = 0; seed < 400; ++seed) {
    CAPTURE(seed);
    const sim::Verdict verdict = sim::run_scenario(seed);
    CHECK(verdict.problems == no_problems);
    for (const auto& [what, times] : verdict.reached) reached[what] += times;
  }
  for (const char* what :
       {"chunks retried", "stalls", "fall-backs", "reconnections", "peer lost",
        "late packets that landed", "leases ended well", "leases ended badly", "result cancelled",
        "result deadline", "result revoked", "result closed"}) {
    INFO(what);
    CHECK(reached[what] >= 10);
  }
}

TEST_CASE("one seed gives one run", "[seeds]") {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    CHECK(sim::run_scenario(seed).trace == sim::run_scenario(seed).trace);
  }
  CHECK(sim::run_scenario(0).trace != sim::run_scenario(1).trace);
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
}

}  // namespace
}  // namespace railio::test
