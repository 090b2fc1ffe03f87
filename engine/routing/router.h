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

  std::shared_ptr<Routing> routing(Routing::Key key);
  /// Has waiting transfers queued anew, even if the routings stay as they are.
  void redistribute() { must_redistribute_ = true, reroute_soon(); }
  /// For when rails at either end have come back: pairs them anew, and tries failed lanes at once.
  void rails_changed();
  /// For the end of a conversation.
  void clear();

  LaneTable lanes;
  /// Notified after each round.
  WaitQueue waiters;

 private:
  void reroute_soon();
  void reroute();

  const std::function<void(bool)> rerouted_;
  std::map<Routing::Key, std::weak_ptr<Routing>> routings_;
  bool is_reroute_queued_ = false;
  bool must_redistribute_ = false;
};

}  // namespace railio::detail
