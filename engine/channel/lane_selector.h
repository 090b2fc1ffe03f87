#pragma once

#include "engine/channel/channel_state.h"

namespace railio::detail {

/// At the dialler: keeps a channel's link on a pair of rails that works. It goes by a Routing, as a
/// session does, and leaves probing, falling back and coming back to that.
class LaneSelector {
 public:
  LaneSelector(Router& router, ChannelState& channel) : router_(router), channel_(channel) {}
  LaneSelector(const LaneSelector&) = delete;
  LaneSelector& operator=(const LaneSelector&) = delete;
  ~LaneSelector();

  /// Called again when the rails at either end have changed.
  void start();
  bool has_started() const { return !all_constraints_.empty(); }
  std::string explain() const;

  void select_lane();
  void link_started();
  void link_closed(const ChannelLink& link);

 private:
  void route();
  void retry_excluded_backends();
  void open_link(const OutboundLane& beside);
  void report(const ChannelLink& link);

  Router& router_;
  Runtime& runtime_ = router_.lanes.context.runtime;
  ChannelState& channel_;
  /// For each transport: what the rings ask of it, and the same without those that refused them.
  std::vector<RouteConstraints> all_constraints_;
  std::vector<RouteConstraints> constraints_;
  std::shared_ptr<Routing> routing_;
  std::uint32_t generation_ = 0;
  /// Weighted count of consecutive links that failed to open, though their rails work.
  unsigned refusals_ = 0;
  /// A routing reports only the fallbacks that come after its own set-up.
  bool is_routing_new_ = false;
  std::string last_failure_;
  Duration backoff_{};
  TimePoint next_attempt_{};
  TimerId timer_;
  TimerId exclusion_timer_;
};

}  // namespace railio::detail
