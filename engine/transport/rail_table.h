#pragma once

#include "engine/runtime/monitor.h"
#include "railio/limits.h"
#include "railio/stats.h"

namespace railio::detail {

/// A rail's number within its backend. It never changes and is never reused, so keys, costs and
/// routes can be indexed by it, here and at peers.
using RailId = std::uint32_t;

/// A bit for each RailId. A rail that is added later is in no earlier set.
using RailSet = std::uint64_t;
static_assert(limits::rails <= 64);

inline bool has_rail(RailSet rails, std::size_t id) { return id < 64 && (rails >> id & 1U) != 0; }

inline RailSet first_rails(std::size_t count) {
  return count >= 64 ? ~RailSet{0} : (RailSet{1} << count) - 1;
}

/// Those of `rails` for which `keep(id)` holds.
template <class Keep>
RailSet rails_where(RailSet rails, Keep keep) {
  for (RailId id = 0; id < limits::rails; ++id) {
    if (has_rail(rails, id) && !keep(id)) rails &= ~(RailSet{1} << id);
  }
  return rails;
}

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

inline constexpr std::array priorities = {Priority::high, Priority::normal, Priority::low};

template <class T>
struct ByPriority : std::array<T, priorities.size()> {
  T& operator[](Priority priority) { return this->data()[static_cast<std::size_t>(priority)]; }
  const T& operator[](Priority priority) const {
    return this->data()[static_cast<std::size_t>(priority)];
  }
};

struct Rail {
  explicit Rail(RailInfo port) : info(std::move(port)) {}

  const RailInfo info;
  RailCounters counters{};
  ServedCounters served{};
  Guarded<std::map<Path, PathStats>> paths;
  Guarded<bool> is_down{false};
  /// For each priority: the lanes, to any peer, that have more of it than their windows take.
  Guarded<ByPriority<unsigned>> backlogged_lanes{ByPriority<unsigned>()};
};

/// One backend's rails. It only grows, and a rail never moves, so any thread may read it while one
/// adds to it. A rail that has gone is marked as down.
class RailTable {
 public:
  Result<RailId> add(RailInfo info) {
    const RailId id = size();
    if (id == limits::rails) return fail(ErrorCode::unsupported, "it has over {} rails", id);
    rails_[id] = std::make_unique<Rail>(std::move(info));
    size_ = id + 1;
    return id;
  }

  RailId size() const { return size_; }
  Rail& operator[](RailId id) const { return *rails_[id]; }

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
