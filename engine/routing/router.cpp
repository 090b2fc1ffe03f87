#include "engine/routing/router.h"

namespace railio::detail {

std::shared_ptr<Routing> Router::routing(Routing::Key key) {
  std::erase_if(routings_, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<Routing>& known = routings_[key];
  std::shared_ptr<Routing> routing = known.lock();
  if (!routing)
    known = routing = std::make_shared<Routing>(lanes.peer.share(&lanes), std::move(key));
  routing->refresh();
  return routing;
}

void Router::rails_changed() {
  if (!lanes.peer.needs_lanes()) return;
  for (const auto& [key, weak] : routings_) {
    if (const auto routing = weak.lock()) routing->find_candidates();
  }
  for (const LanePtr& lane : lanes.all()) lane->end_backoff();
  reroute_soon();
}

void Router::clear() {
  for (const auto& [key, weak] : routings_) {
    if (const auto routing = weak.lock()) routing->forget_lanes();
  }
  lanes.clear();
}

void Router::reroute_soon() {
  if (std::exchange(is_reroute_queued_, true)) return;
  lanes.context.runtime.defer([self = lanes.peer.share(this)] { self->reroute(); });
}

void Router::reroute() {
  is_reroute_queued_ = false;
  bool changed = std::exchange(must_redistribute_, false);
  for (const auto& [key, weak] : routings_) {
    if (const auto routing = weak.lock()) changed |= routing->update();
  }
  for (const LanePtr& lane : lanes.all()) {
    if (changed) lane->clear_queue();
  }
  rerouted_(changed);
  waiters.notify();
  lanes.peer.check_progress();
}

}  // namespace railio::detail
