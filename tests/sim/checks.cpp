// What the checks for overlap and of scopes cost, in real time.
#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "engine/plan/planner.h"
#include "engine/plan/scope_set.h"
#include "railio/railio.h"
#include "tests/sim/figures.h"
#include "tests/support/must.h"

namespace railio::sim {
namespace {

using test::must;

/// The median of 15 rounds, each of which makes `calls` calls.
template <class Call>
double nanoseconds_for(std::size_t calls, Call call) {
  std::vector<double> rounds(15);
  for (double& round : rounds) {
    const auto start = std::chrono::steady_clock::now();
    for (std::size_t i = 0; i < calls; ++i) call();
    round = Seconds(std::chrono::steady_clock::now() - start).count() * 1e9;
  }
  std::ranges::sort(rounds);
  return rounds[rounds.size() / 2] / static_cast<double>(calls);
}

/// That many of twice as many places, `step` apart.
std::vector<std::uint64_t> scattered(std::size_t count, std::uint64_t step) {
  std::vector<std::uint64_t> places(2 * count);
  std::ranges::generate(places, [&, next = 0UL]() mutable { return next++ * step; });
  std::ranges::shuffle(places, std::mt19937_64(count));
  places.resize(count);
  return places;
}

const std::vector<detail::PairBounds> one_huge_pair = {{{1UL << 40, 1UL << 40}}};

bool measure_overlap(std::size_t pieces, std::size_t pairs) {
  std::vector<detail::PairBounds> bounds(pairs, one_huge_pair[0]);
  std::vector<std::uint64_t> offsets;
  std::vector<std::uint64_t> pair_of;
  for (std::size_t pair = 0; pair < pairs; ++pair) {
    bounds[pair].address[detail::remote_side] = pair << 40U;
    std::ranges::copy(scattered(pieces / pairs, 4096), std::back_inserter(offsets));
    pair_of.resize(offsets.size(), pair);
  }
  const std::vector<std::uint64_t> sizes(pieces, 4096);
  const detail::Plan plan = must(detail::plan_batch(bounds, offsets, offsets, sizes, pair_of));
  const double time = nanoseconds_for(1 + 500'000 / pieces, [&] {
    must(detail::check_overlap(bounds, plan, detail::remote_side, false));
  });
  const double each = time / static_cast<double>(pieces);
  fmt::print("overlap, a batch of {} shuffled pieces in {} pairs: {:.1f} ns each (target: 20)\n",
             pieces, pairs, each);
  return each <= 20;
}

/// Over shared memory and polling, where a transfer costs least.
double nanoseconds_for_small_write() {
  std::vector<char> memory(128);
  const IOEngine from = must(IOEngine::create("from", {.workers = 0}));
  const IOEngine to = must(IOEngine::create("to", {.poll_mode = PollMode::polling}));
  const Region pool = must(to.register_memory(std::span(memory).first(64)));
  const Session session = must(from.session(must(from.register_memory(std::span(memory).last(64))),
                                            must(from.attach(pool.descriptor()))));
  const Lease lease = must(to.lease());
  return nanoseconds_for(
      5000, [&] { must(must(session.write(0, 0, 64, {.lease = lease.token()})).wait()); });
}

bool measure_scope() {
  const std::vector<std::uint64_t> lent = scattered(512, 1);
  const auto slice_of = [](const detail::Plan& plan) {
    detail::Slice slice;
    slice.assign(plan, {0, plan.bytes}, detail::remote_side);
    return slice;
  };
  const auto pages = [&](const Pages& side, std::uint64_t size) {
    return slice_of(must(detail::plan_pages(one_huge_pair, side, side, size, 1, {})));
  };
  detail::Slice layers = pages({lent, 4096}, 4096);
  while (layers.segments.size() < 160)
    ++layers.segments.emplace_back(layers.segments.back()).region;
  Bytes layout;
  layers.encode(layout);
  const detail::ScopeSet scope = must(detail::ScopeSet::decode(layout));

  const double transfer = nanoseconds_for_small_write();
  bool met = true;
  for (const auto& [kind, slice] :
       {std::pair("index", pages({std::span(lent).first(1), 4096}, 64)),
        std::pair("offset",
                  slice_of(must(detail::plan_batch(one_huge_pair, 0, lent[0] * 4096, 64, {}))))}) {
    const double check = nanoseconds_for(100'000, [&, &slice = slice] {
      if (scope.first_outside(slice)) throw std::logic_error("the piece is outside the scope");
    });
    fmt::print(
        "a scope of {} B, one piece by its {}: {:.0f} ns, {:.1f}% of a 64 B write (target: 10%)\n",
        layout.size(), kind, check, 100 * check / transfer);
    met &= check < transfer / 10;
  }
  return met;
}

}  // namespace

bool measure_checks() {
  bool met = measure_scope();
  for (const std::size_t pieces : {16, 4096, 81'920, 1'310'720}) met &= measure_overlap(pieces, 1);
  for (const std::size_t pieces : {81'920, 1'310'720}) met &= measure_overlap(pieces, 160);
  return met;
}

}  // namespace railio::sim
