#pragma once

#include "engine/routing/outbound_lane.h"

namespace railio::detail {

/// The active ends of one peer's lanes. Sessions and channels with equal routes share a lane.
class LaneTable {
 public:
  /// `changed` is called when a lane has come up or gone down, or may be tried again.
  LaneTable(const LaneContext& lane_context, PeerContext& owner, Task changed)
      : context(lane_context), peer(owner), changed_(std::move(changed)) {}

  /// For a route of a backend that the peer offers. Null past the limit on lanes.
  LanePtr find_or_add(const Transport& transport, Route route) {
    if (OutboundLane* known = find(transport, route)) return known->shared_from_this();
    if (lanes_.size() == limits::lanes_per_peer) return nullptr;
    const auto number = static_cast<std::uint32_t>(lanes_.size());
    lanes_.push_back(std::make_shared<OutboundLane>(*this, number, transport, route));
    by_route_[{transport.index, route}] = lanes_.back().get();
    return lanes_.back();
  }
  OutboundLane* find(const Transport& transport, Route route) const {
    const auto found = by_route_.find({transport.index, route});
    return found == by_route_.end() ? nullptr : found->second;
  }
  const std::vector<LanePtr>& all() const { return lanes_; }
  /// For the end of a conversation, when all are down.
  void clear() { lanes_.clear(), by_route_.clear(); }

  /// A message about an earlier generation is dropped.
  void on(const auto& message) {
    const control::LaneName name = message.lane;
    if (name.number < lanes_.size() && lanes_[name.number]->name() == name)
      lanes_[name.number]->on(message);
  }

  /// Whether it has lanes of that transport between other rails.
  bool has_other_links(const Transport& transport, Route route) const {
    return std::ranges::any_of(lanes_, [&](const LanePtr& lane) {
      return &lane->transport() == &transport && !lane->has_rails_of(route);
    });
  }
  void lanes_changed() const { changed_(); }
  /// After a lane between these rails has failed: idle ones would lose their next work too.
  void fail_idle_lanes(const Transport& transport, Route route) {
    for (const LanePtr& lane : lanes_) {
      if (&lane->transport() == &transport && lane->has_rails_of(route)) lane->fail_if_idle();
    }
  }

  /// Counts a fallback, and logs this peer's first.
  void report_fallback(const std::string& explanation) {
    ++context.runtime.counters->fallbacks;
    if (std::exchange(fallback_logged_, true)) return;
    context.runtime.log(LogLevel::warning, "{}: falling back to {}", peer.label(), explanation);
  }

  const LaneContext& context;
  PeerContext& peer;

 private:
  const Task changed_;
  /// A lane's number is its position.
  std::vector<LanePtr> lanes_;
  std::map<std::pair<std::size_t, Route>, OutboundLane*> by_route_;
  bool fallback_logged_ = false;
};

}  // namespace railio::detail
