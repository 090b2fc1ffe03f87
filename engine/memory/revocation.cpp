#include "engine/memory/revocation.h"

namespace railio::detail {

void release_from_users(Monitor& monitor, const WeakList<RegionUser>& users, std::uint64_t region,
                        const Error& why, Task then) {
  const auto alive = users.alive();
  const auto left = std::make_shared<std::size_t>(alive.size() + 1);
  const Task count_down = [&monitor, left, then = std::move(then)] {
    if (--*left == 0) monitor.defer(then);
  };
  for (const auto& user : alive) user->release_region(region, why, count_down);
  count_down();
}

void when_drained(Timers& timers, std::vector<const Gate*> gates, Task then, Duration waited) {
  if (std::ranges::all_of(gates, &Gate::is_drained)) return then();
  const Duration wait = std::max<Duration>(std::chrono::microseconds(100), poll_interval(waited));
  timers.add(wait, [=, &timers, gates = std::move(gates), then = std::move(then)] {
    when_drained(timers, gates, then, waited + wait);
  });
}

void Recalls::start(Key key, Recall recall) {
  const bool waits = recall.always_waits || !is_unresponsive_;
  if (waits)
    recall.timer =
        runtime_.timers.add(*runtime_.options.fence_timeout, [this, key] { expire(key); });
  pending_[key] = std::move(recall);
  if (!waits) expire(key);
}

void Recalls::expire(Key key) {
  is_unresponsive_ = true;
  if (const Task& overdue = pending_.at(key).overdue) overdue();
  fence_(key.first, [this, key] { complete(key); });
}

void Recalls::complete(Key key) {
  const auto node = pending_.extract(key);
  if (node.empty()) return;
  runtime_.timers.cancel(node.mapped().timer);
  runtime_.defer(std::move(node.mapped().done));
}

void Recalls::complete_all() {
  while (!pending_.empty()) complete(pending_.begin()->first);
}

}  // namespace railio::detail
