// railio-simulate KIND FIRST COUNT     runs the scenarios of these seeds: faults, packing, files,
//                                      channels or retries. tests/sim/scenario.h says what they
//                                      are.
// railio-simulate tell KIND SEED       runs one, and tells what happens
// railio-simulate failover             measures the pauses that faults of a rail cause
// railio-simulate scale NODES          measures what each peer costs
// railio-simulate posting              measures what posting each piece costs
// railio-simulate workers              measures how posting scales with the workers
// railio-simulate checks               measures the checks for overlap and of scopes
// railio-simulate waiters|idle         measures what bystanders cost a small transfer
#include <fmt/core.h>

#include <unistd.h>
#include <csignal>
#include <span>
#include <string>

#include "tests/sim/figures.h"
#include "tests/sim/scenario.h"

namespace {

using namespace railio::sim;

/// A seed that never returns has to be named too.
void watch(std::uint64_t seed) {
  static std::string line;
  alarm(0);
  line = fmt::format("seed {}: it hangs\n", seed);
  std::ignore = std::signal(SIGALRM, [](int) {
    std::ignore = write(STDOUT_FILENO, line.data(), line.size());
    _exit(1);
  });
  alarm(20);
}

bool run_seeds(Verdict (*scenario)(std::uint64_t, bool), std::uint64_t first, std::uint64_t count,
               bool narrate) {
  std::map<std::string, std::uint64_t> reached;
  std::uint64_t failed = 0;
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    watch(seed);
    const Verdict verdict = scenario(seed, narrate);
    for (const auto& [what, times] : verdict.reached) reached[what] += times;
    if (verdict.problems.empty()) continue;
    ++failed;
    fmt::print("seed {}: {}\n", seed, verdict.problems.front());
    std::ignore = std::fflush(stdout);
  }
  for (const auto& [what, times] : reached) fmt::print("{}: {}\n", what, times);
  fmt::print("{} of {} seeds failed\n", failed, count);
  return failed == 0;
}

bool run(const std::vector<std::string>& words) {
  const auto is = [&](const char* name, std::size_t numbers) {
    return words.size() == numbers + 1 && words[0] == name;
  };
  const auto number = [&](std::size_t word) { return std::stoull(words[word]); };
  for (const auto& [kind, scenario] :
       {std::pair("faults", &run_scenario), std::pair("packing", &run_packing_scenario),
        std::pair("files", &run_file_scenario), std::pair("channels", &run_channel_scenario),
        std::pair("retries", &run_retry_scenario)}) {
    if (is(kind, 2)) return run_seeds(scenario, number(1), number(2), false);
    if (is("tell", 2) && words[1] == kind) return run_seeds(scenario, number(2), 1, true);
  }
  if (is("failover", 0)) return measure_failover();
  if (is("checks", 0)) return measure_checks();
  if (is("waiters", 0)) return measure_waiters();
  if (is("idle", 0)) return measure_idle();
  if (is("workers", 0)) return measure_workers();
  if (is("posting", 0)) return measure_posting();
  if (is("scale", 1) && std::stoull(words[1]) > 1) return measure_scale(std::stoull(words[1]));
  throw std::invalid_argument(
      "usage: railio-simulate faults|packing|files|channels|retries FIRST COUNT | "
      "tell KIND SEED | failover | scale NODES | posting | checks | waiters | idle | workers");
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run({argv + 1, argv + argc}) ? 0 : 1;
  } catch (const std::exception& error) {
    std::ignore = std::fprintf(stderr, "%s\n", error.what());
    return 2;
  }
}
