#include "engine/routing/pairing.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <tuple>

namespace railio::detail {
namespace {

struct Candidate {
  RailPair pair;
  unsigned cost = 0;
  PairHealth health = PairHealth::untried;
};
using Candidates = std::vector<Candidate>;

/// How many pairs use each rail, at each end.
class RailUse {
 public:
  void add(const RailPair& pair) {
    ++local_[pair.rail];
    ++remote_[pair.peer_rail];
  }
  unsigned of(const RailPair& pair) { return local_[pair.rail] + remote_[pair.peer_rail]; }
  bool has_idle_end(const RailPair& pair) {
    return local_[pair.rail] == 0 || remote_[pair.peer_rail] == 0;
  }

 private:
  std::map<std::uint32_t, unsigned> local_;
  std::map<std::uint32_t, unsigned> remote_;
};

/// Best first.
Candidates eligible(const PairingQuery& query, const PairCosts& costs) {
  Candidates found;
  RailUse in_subnet;
  for (const RailPair& pair : query.candidates) {
    const unsigned local = costs.local[pair.rail];
    const unsigned remote = costs.remote[pair.peer_rail];
    if (local == forbidden || remote == forbidden) continue;
    found.push_back(
        {pair, local + remote + (has_rail(query.last_resorts, pair.rail) ? 2U * forbidden : 0),
         query.health(pair)});
    if (pair.same_subnet) in_subnet.add(pair);
  }
  std::erase_if(found, [&](auto& c) { return !c.pair.same_subnet && in_subnet.of(c.pair) > 0; });
  std::ranges::stable_sort(found, {}, [](const Candidate& c) {
    return std::tuple(c.cost, c.health != PairHealth::working, ~c.pair.affinity);
  });
  return found;
}

/// Each rail once, best first.
Candidates match(const Candidates& candidates) {
  Candidates matched;
  RailUse use;
  for (const Candidate& candidate : candidates) {
    if (use.of(candidate.pair) > 0) continue;
    use.add(candidate.pair);
    matched.push_back(candidate);
  }
  return matched;
}

Candidates cheapest(Candidates candidates) {
  if (candidates.empty()) return {};
  std::erase_if(candidates, [best = candidates.front().cost](auto& c) { return c.cost > best; });
  Candidates chosen = match(candidates);
  RailUse use;
  for (const Candidate& candidate : chosen) use.add(candidate.pair);
  // The ends may have unequal numbers of rails. Those left over join the least used.
  while (true) {
    std::erase_if(candidates, [&](const Candidate& c) { return !use.has_idle_end(c.pair); });
    if (candidates.empty()) return chosen;
    chosen.push_back(std::ranges::min(candidates, {}, [&](auto& c) { return use.of(c.pair); }));
    use.add(chosen.back().pair);
  }
}

Candidates take(const Candidates& candidates, const PairingQuery& query) {
  Candidates chosen = cheapest(candidates);
  // The order must not change as lanes come up, or a session's `turn` would pick other pairs.
  std::ranges::sort(chosen, {}, [](auto& c) { return std::pair(c.pair.rail, c.pair.peer_rail); });
  if (query.count == 0 || chosen.empty()) return chosen;
  if (query.count > chosen.size()) {
    if (Candidates more = match(candidates); more.size() > chosen.size()) chosen = std::move(more);
  } else {
    const auto first = static_cast<std::ptrdiff_t>(query.turn * query.count % chosen.size());
    std::ranges::rotate(chosen, chosen.begin() + first);
  }
  chosen.resize(std::min(chosen.size(), query.count));
  return chosen;
}

Candidates choose_for(const PairCosts& costs, const PairingQuery& query) {
  Candidates candidates = eligible(query, costs);
  RailUse suspects;
  for (const Candidate& candidate : candidates) {
    if (candidate.health == PairHealth::failed) suspects.add(candidate.pair);
  }
  std::erase_if(candidates, [](const Candidate& c) { return c.health == PairHealth::failed; });
  Candidates chosen = take(candidates, query);
  // A failure does not say which end is at fault. If the next best pairs all share an end with a
  // failed one, others are tried in parallel, rather than after those have timed out too.
  const auto is_suspect = [&](const Candidate& c) {
    return c.health != PairHealth::working && suspects.of(c.pair) > 0;
  };
  if (std::ranges::all_of(chosen, is_suspect)) {
    std::erase_if(candidates, is_suspect);
    std::ranges::copy(take(candidates, query), std::back_inserter(chosen));
  }
  return chosen;
}

}  // namespace

std::vector<RailPair> choose_pairs(const PairingQuery& query) {
  std::vector<RailPair> pairs;
  std::set<std::pair<std::uint32_t, std::uint32_t>> taken;
  for (const PairCosts& costs : query.costs) {
    for (const Candidate& chosen : choose_for(costs, query)) {
      if (taken.emplace(chosen.pair.rail, chosen.pair.peer_rail).second)
        pairs.push_back(chosen.pair);
    }
  }
  return pairs;
}

}  // namespace railio::detail
