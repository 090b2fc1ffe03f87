#pragma once

#include "engine/routing/routing.h"

namespace railio::detail {

/// One peer's lanes and routings. Whenever a lane changes, the routings choose again.
class Router {
 public:
  /// `rerouted` follows each round of that, and is told whether waiting transfers have to be queued
  /// anew. The lanes' queues are empty then.
  Router(const LaneContext& context, PeerContext& peer, std::function<void(bool)> rerouted)
      : lanes(context, peer, [this] { reroute_soon(); }), rerouted_(std::move(rerouted)) {}

  std::shared_ptr<Routing> routing(Routing::Key key) {
    std::erase_if(routings_, [](const auto& entry) { return entry.second.expired(); });
    std::weak_ptr<Routing>& known = routings_[key];
    std::shared_ptr<Routing> routing = known.lock();
    if (!routing)
      known = routing = std::make_shared<Routing>(lanes.peer.share(&lanes), std::move(key));
    routing->refresh();
    return routing;
  }

  /// Has waiting transfers queued anew, even if the routings stay as they are.
  void redistribute() { must_redistribute_ = true, reroute_soon(); }
  /// Pairs the rails again after a change at either end, and retries failed lanes at once.
  void rails_changed() {
    if (!lanes.peer.needs_lanes()) return;
    for (const auto& [key, weak] : routings_) {
      if (const auto routing = weak.lock()) routing->find_candidates();
    }
    for (const LanePtr& lane : lanes.all()) lane->end_backoff();
    reroute_soon();
  }

  /// For the end of a conversation.
  void clear() {
    for (const auto& [key, weak] : routings_) {
      if (const auto routing = weak.lock()) routing->forget_lanes();
    }
    lanes.clear();
  }

  LaneTable lanes;
  /// Notified after each round.
  WaitQueue waiters;

 private:
  void reroute_soon() {
    if (std::exchange(is_reroute_queued_, true)) return;
    lanes.context.runtime.defer([self = lanes.peer.share(this)] { self->reroute(); });
  }
  void reroute() {
    is_reroute_queued_ = false;
    bool changed = std::exchange(must_redistribute_, false);
    for (const auto& [key, weak] : routings_) {
      if (const auto routing = weak.lock()) changed |= routing->update();
    }
    if (changed) std::ranges::for_each(lanes.all(), &OutboundLane::clear_queue);
    rerouted_(changed);
    waiters.notify();
    lanes.peer.check_progress();
  }

  const std::function<void(bool)> rerouted_;
  std::map<Routing::Key, std::weak_ptr<Routing>> routings_;
  bool is_reroute_queued_ = false;
  bool must_redistribute_ = false;
};

}  // namespace railio::detail
