#include "engine/plan/planner.h"
#include "engine/plan/runs.h"

namespace railio::detail {
namespace {

/// What packing costs a transfer of any size: borrowing a slot, and the requests that go with it.
constexpr double packing_seconds = 10e-6;
constexpr double packing_requests = 8;

double count_runs(const Plan& plan, Range range, Side side, Slice& scratch) {
  scratch.assign(plan, range, side);
  double count = 0;
  for (Runs runs(scratch); runs.left() > 0; runs.next(runs.left())) ++count;
  return count;
}

}  // namespace

bool is_faster_packed(const Plan& plan, const PackingRates& rates, std::uint64_t gather_entries) {
  const auto bytes = static_cast<double>(plan.bytes);
  const double min_requests =
      std::max(packing_requests, (bytes / rates.packed() + packing_seconds) * rates.posting);
  double pieces = 0;
  for (const Plan::Block& block : plan.blocks) pieces += block.count;
  if (!plan.dense[local_side] || !plan.dense[remote_side])
    pieces *= static_cast<double>(plan.rows_per_page);
  if (pieces <= min_requests) return false;

  // Pieces that touch make fewer requests. A few samples tell that, at a cost that has a bound.
  constexpr std::uint64_t max_samples = 4;
  constexpr double pieces_in_a_sample = 256;
  const std::uint64_t samples = pieces > max_samples * pieces_in_a_sample ? max_samples : 1;
  const double share = samples == 1 ? 1 : pieces_in_a_sample / pieces;
  Slice scratch;
  double requests = 0;
  double sampled = 0;
  for (std::uint64_t i = 0; i < samples; ++i) {
    const Range range =
        cut(plan, plan.bytes / samples * i, static_cast<std::uint64_t>(bytes * share));
    requests += std::max(
        count_runs(plan, range, remote_side, scratch),
        count_runs(plan, range, local_side, scratch) / static_cast<double>(gather_entries));
    sampled += static_cast<double>(range.size());
  }
  return requests * bytes > min_requests * sampled;
}

}  // namespace railio::detail
