#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/channel/channel_link.h"
#include "engine/core/routing.h"

namespace railio::detail {

/// At the dialler: keeps a channel's link on a pair of rails that works. It goes by a Routing, as a
/// session does, so probing, falling back and coming back are that one's. Guarded by the engine's
/// lock.
class ChannelPilot {
 public:
  ChannelPilot(Core& core, PeerState& peer, ChannelState& channel)
      : core_(core), peer_(peer), channel_(channel) {}
  ChannelPilot(const ChannelPilot&) = delete;
  ChannelPilot& operator=(const ChannelPilot&) = delete;
  ~ChannelPilot();

  /// With what each of the peer's rails costs its ring.
  void start(const std::vector<Bytes>& peer_costs);
  bool has_started() const { return !all_needs_.empty(); }
  std::string explain() const;

  void steer();
  void link_started();
  void link_closed(const ChannelLink& link);

 private:
  void route();
  void pardon();
  void open_link(const OutboundLane& guide);
  void report(const ChannelLink& link);

  Core& core_;
  PeerState& peer_;
  ChannelState& channel_;
  /// For each backend: what the rings need of it, and the same but for those that have refused
  /// them.
  std::vector<Needs> all_needs_;
  std::vector<Needs> needs_;
  std::shared_ptr<Routing> routing_;

  std::uint32_t generation_ = 0;
  /// Weighs the links in a row that never ran, though their rails work.
  unsigned refusals_ = 0;
  /// A routing reports only the fall-backs that come after its own set-up.
  bool is_routing_new_ = false;
  std::string last_failure_;
  Duration back_off_{};
  TimePoint next_attempt_{};
  Timers::Id timer_;
  Timers::Id pardon_timer_;
};

}  // namespace railio::detail
