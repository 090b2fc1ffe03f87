#include "topology/ranking.h"

#include <algorithm>
#include <map>
#include <tuple>

namespace railio::topology {
namespace {

using Indices = std::vector<std::size_t>;

constexpr unsigned gpu_hop_cost = 3;
constexpr unsigned slow_nic_cost = 64;

/// The best NICs for some memory. GPUs are assigned NICs in this order: the nearer first, and among
/// those the ones with fewer candidates, so that the others take what is left.
struct Nearest {
  std::tuple<bool, Distance, std::size_t> rank;
  std::size_t count = 0;
  Indices nics;

  auto operator<=>(const Nearest&) const = default;
};

Nearest nearest_nics(const Place& place, std::span<const Place> nics,
                     const std::vector<bool>& slow) {
  std::map<decltype(Nearest::rank), Indices> by_rank;
  for (std::size_t i = 0; i < nics.size(); ++i)
    by_rank[{slow[i], distance(place, nics[i]), ~shared_bridges(place, nics[i])}].push_back(i);
  if (by_rank.empty()) return {};
  auto& [rank, best] = *by_rank.begin();
  double fastest = 0;
  for (const std::size_t i : best) fastest = std::max(fastest, nics[i].bytes_per_second);
  // Links of one generation differ a little, and those of the one before are half as fast.
  std::erase_if(best, [&](std::size_t i) {
    return nics[i].bytes_per_second > 0 && nics[i].bytes_per_second < 0.6 * fastest;
  });
  return {rank, best.size(), best};
}

/// Assigns NICs to GPUs. Both are in PCI order, so that neighbours in a tree that a VM hides still
/// tend to be paired.
class NicAssigner {
 public:
  NicAssigner(std::span<const Place> nics, std::size_t gpus, Indices users)
      : shares(gpus), nics_(nics), users_(std::move(users)) {
    users_.resize(nics.size());
  }

  void assign(const Indices& gpus, Indices nics) {
    std::ranges::stable_sort(nics, {}, [this](std::size_t i) { return nics_[i].pci; });
    Indices idle;
    std::ranges::copy_if(nics, std::back_inserter(idle), [this](auto i) { return users_[i] == 0; });
    idle.size() >= gpus.size() ? divide(gpus, idle) : share(gpus, nics);
  }

  std::vector<Indices> shares;

 private:
  void divide(const Indices& gpus, const Indices& nics) {
    for (std::size_t i = 0; i < nics.size(); ++i) {
      shares[gpus[i * gpus.size() / nics.size()]].push_back(nics[i]);
      ++users_[nics[i]];
    }
  }

  void share(const Indices& gpus, const Indices& nics) {
    Indices picks(gpus.size());
    for (std::size_t& pick : picks) {
      const auto min_used =
          std::ranges::min_element(nics, {}, [this](auto i) { return users_[i]; });
      ++users_[*min_used];
      pick = static_cast<std::size_t>(min_used - nics.begin());
    }
    std::ranges::sort(picks);
    for (std::size_t i = 0; i < gpus.size(); ++i) shares[gpus[i]] = {nics[picks[i]]};
  }

  std::span<const Place> nics_;
  Indices users_;
};

}  // namespace

std::vector<bool> slow_nics(std::span<const Place> nics) {
  double fastest = 0;
  for (const Place& nic : nics) fastest = std::max(fastest, nic.bytes_per_second);
  std::vector<bool> slow;
  for (const Place& nic : nics)
    slow.push_back(nic.bytes_per_second > 0 && nic.bytes_per_second * 3 < fastest);
  return slow;
}

std::vector<Costs> rank_for_gpus(std::span<const Place> gpus, std::span<const Place> nics,
                                 std::vector<std::size_t> users) {
  std::vector<Costs> costs(gpus.size());
  if (nics.empty()) return costs;
  const std::vector<bool> slow = slow_nics(nics);
  std::map<Nearest, Indices> ties;
  for (std::size_t gpu = 0; gpu < gpus.size(); ++gpu)
    ties[nearest_nics(gpus[gpu], nics, slow)].push_back(gpu);
  NicAssigner assigner(nics, gpus.size(), std::move(users));
  for (const auto& [nearest, tied] : ties) assigner.assign(tied, nearest.nics);

  for (std::size_t gpu = 0; gpu < gpus.size(); ++gpu) {
    for (std::size_t i = 0; i < nics.size(); ++i) {
      const unsigned hops = 1 + static_cast<unsigned>(distance(gpus[gpu], nics[i]));
      costs[gpu].push_back(
          static_cast<std::uint8_t>(gpu_hop_cost * hops + (slow[i] ? slow_nic_cost : 0)));
    }
    for (const std::size_t chosen : assigner.shares[gpu]) costs[gpu][chosen] = 0;
  }
  return costs;
}

Costs rank_for_host(std::span<const Place> nodes, std::span<const Place> nics) {
  const std::vector<bool> slow = slow_nics(nics);
  const Place anywhere;
  if (nodes.empty()) nodes = {&anywhere, 1};
  Costs costs;
  for (std::size_t i = 0; i < nics.size(); ++i) {
    const bool in_package = std::ranges::any_of(
        nodes, [&](const Place& node) { return distance(node, nics[i]) <= Distance::package; });
    costs.push_back(
        static_cast<std::uint8_t>((in_package ? 1 : 2) + (slow[i] ? slow_nic_cost : 0)));
  }
  for (const Place& node : nodes) {
    for (const std::size_t chosen : nearest_nics(node, nics, slow).nics) costs[chosen] = 0;
  }
  return costs;
}

}  // namespace railio::topology
