#pragma once

#include "engine/base/rail_set.h"
#include "engine/runtime/monitor.h"
#include "engine/transport/precedence.h"
#include "railio/stats.h"

namespace railio::detail {

/// Counts for RailStats, added to by several workers.
struct RailCounters {
  using Counter = std::atomic<std::uint64_t>;
  Counter bytes, chunks, work_requests, doorbells, completions, errors, flushed, stalls;
};

inline void count(RailCounters::Counter& counter, std::uint64_t amount = 1) {
  counter.fetch_add(amount, std::memory_order_relaxed);
}

/// What peers have moved, as one rail's or one peer's share.
struct ServedCounters {
  RailCounters::Counter bytes, transfers;

  void add(std::uint64_t more_bytes, std::uint64_t more_transfers) {
    count(bytes, more_bytes);
    count(transfers, more_transfers);
  }
};

/// What a port has moved, under all the ids that it has had.
struct RailTotals {
  RailCounters counters{};
  ServedCounters served{};
  Guarded<std::map<Path, PathStats>> paths;
};

struct Rail {
  explicit Rail(RailInfo port, std::shared_ptr<RailTotals> so_far = std::make_shared<RailTotals>())
      : info(std::move(port)), totals(std::move(so_far)) {}

  const RailInfo info;
  const std::shared_ptr<RailTotals> totals;
  RailCounters& counters = totals->counters;
  ServedCounters& served = totals->served;
  Guarded<std::map<Path, PathStats>>& paths = totals->paths;
  Guarded<bool> is_down{false};
  Guarded<Precedence> precedence;
};

/// One backend's rails. It only grows, and a rail never moves, so any thread may read it while one
/// adds to it. A rail that has gone is marked as down.
class RailTable {
 public:
  Result<RailId> add(RailInfo info) {
    const RailId id = size();
    if (id == limits::rails) return fail(ErrorCode::unsupported, "it has over {} rails", id);
    const std::optional<RailId> earlier = newest(info.name);
    rails_[id] = earlier ? std::make_unique<Rail>(std::move(info), rails_[*earlier]->totals)
                         : std::make_unique<Rail>(std::move(info));
    size_ = id + 1;
    return id;
  }

  RailId size() const { return size_; }
  Rail& operator[](RailId id) const { return *rails_[id]; }

  std::optional<RailId> newest(std::string_view name) const {
    for (RailId id = size(); id-- > 0;) {
      if (rails_[id]->info.name == name) return id;
    }
    return std::nullopt;
  }
  /// Among the first `count`: the newest of each name, in the order in which the names came.
  std::vector<RailId> current(RailId count) const {
    std::vector<RailId> ids;
    for (RailId id = 0; id < count; ++id) {
      const auto earlier = std::ranges::find(ids, rails_[id]->totals,
                                             [this](RailId each) { return rails_[each]->totals; });
      earlier != ids.end() ? void(*earlier = id) : ids.push_back(id);
    }
    return ids;
  }

  /// Those with RailInfo::follows_control.
  RailSet followers_of_control() const {
    return rails_where(first_rails(size()),
                       [this](RailId id) { return rails_[id]->info.follows_control; });
  }

  /// By id.
  std::vector<RailInfo> infos() const {
    std::vector<RailInfo> all;
    for (RailId id = 0; id < size(); ++id) all.push_back(rails_[id]->info);
    return all;
  }
  std::vector<std::string> names() const {
    std::vector<std::string> all;
    for (RailId id = 0; id < size(); ++id) all.push_back(rails_[id]->info.name);
    return all;
  }

 private:
  std::array<std::unique_ptr<Rail>, limits::rails> rails_;
  std::atomic<RailId> size_ = 0;
};

}  // namespace railio::detail
