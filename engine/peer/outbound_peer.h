#pragma once

#include "engine/channel/channel_table.h"
#include "engine/peer/control_link.h"
#include "engine/peer/remote_regions.h"
#include "engine/transfer/session.h"

namespace railio::detail {

class OutboundPeers;

/// One incarnation of an engine that this one has connected to, through all its conversations. Its
/// outcome is its end for good: by then its lanes are closed and its transfers final.
class OutboundPeer final : public ControlLink, public Outcome {
 public:
  struct Collaborators {
    const LaneContext& lanes;
    RegionTable& regions;
    LateRegistrar& registrar;
    TransferRegistry& transfers;
    Channels& channels;
    ReportLoss report_loss;
  };

  OutboundPeer(const Collaborators& engine, OutboundPeers& owner, control::Endpoint endpoint,
               const control::Introduction& introduction);

  /// A RemoteRegionState or a session has no other kind of peer.
  static std::shared_ptr<OutboundPeer> of(PeerContext& peer) {
    return peer.share(static_cast<OutboundPeer*>(&peer));
  }

  /// Starts its first conversation, or a further one once it has been lost.
  void begin(ConnectionId connection, const control::PeerIdentity& party,
             const control::Begun& answer);
  /// For good. Stops its transfers and channels, lets them end and notify, and then says goodbye.
  void close(const Error& why);
  /// Closes its lanes and fails its transfers. Its sessions wait for the next conversation.
  void lose(const Error& cause) override;

  /// As the caller gave it.
  const control::Endpoint& endpoint() const { return endpoint_; }
  /// Where it last answered, for that incarnation alone.
  control::Endpoint reached() const { return {reached_, id(), endpoint_.key}; }
  /// The same for its further addresses, at which another host may answer instead.
  std::vector<control::Endpoint> other_endpoints() const;
  /// Writes were in flight when the peer was lost, and only the next conversation fences them.
  bool has_unfenced_writes() const { return has_unfenced_writes_; }
  /// A closing peer's channels may need new lanes to deliver what they have.
  bool needs_lanes() const override { return !ended() || (!lost() && !channels->empty()); }
  ConnectionId dial_again(const std::shared_ptr<Observer>& observer,
                          const ConnectionEnds& ends) override;
  void check_link() override;
  /// After a change of the rails at either end.
  void rails_changed();

  Guarded<Router> router;
  Guarded<TransferTable> transfers;
  Guarded<SessionTable> sessions;
  Guarded<RemoteRegions> regions;
  Guarded<ChannelTable> channels;

 private:
  void opened(ConnectionId id, control::PeerIdentity party) override;
  void failed(ConnectionId id, control::Fault fault) override;
  bool dispatch(const control::Message& message) override;
  void on_heard() override;
  void on_silence() override;
  void advance() override;

  void on(const control::RegionList& list) { regions->on(list); }
  void on(const control::KeysChanged& change) { regions->on(change); }
  void on(const control::RegionClosed& closed) { regions->on(closed); }
  void on(const control::LaneOpened& opened) { router->lanes.on(opened); }
  void on(const control::LaneClosed& closed) { router->lanes.on(closed); }
  void on(const control::ControlLaneOpened& opened) { control_lanes_->on(opened); }
  void on(const control::ControlLaneClosed& closed) { control_lanes_->on(closed); }
  void on(const control::Notified& answer);
  void on(const control::RailsChanged& change);
  void on(const control::LeaseClaimed& claimed) { transfers->claims.on(claimed); }
  void on(const control::LeaseEnded& ended) { transfers->claims.on(ended); }
  void on(const control::LeaseStands& answer) { transfers->claims.on(answer); }
  void on(const control::Draining& notice);
  void on(const control::Goodbye& goodbye);
  void on(const control::Refusal& refusal);
  void on(const control::OpenChannel& request) = delete;
  void on(const control::AboutChannel auto& message) { channels->on(message); }

  void rerouted(bool must_requeue);
  void update_hold();
  void mark_draining();
  void redial();
  /// Replaces the attempts of the round before.
  void dial_others(const std::vector<control::Endpoint>& endpoints);
  void leave_lane_later();
  void stop_redialling();
  void stop_work(const Error& why);
  bool has_delivered_all() const;
  void disconnect(const Error& why, bool reports_loss);
  void conclude_conversation();

  const Collaborators& engine_;
  OutboundPeers& owner_;
  const control::Endpoint endpoint_;
  /// The peer's number for the conversation's first connection.
  std::uint64_t joins_ = 0;
  /// Either end has closed it for good.
  bool is_final_ = false;
  bool reports_loss_ = false;
  bool has_unfenced_writes_ = false;
  /// While it is closing: the limit on the wait for the peer's answers.
  TimerId close_timer_;

  /// Attempts at a connection that is to take over the link, oldest first.
  std::deque<ConnectionId> redials_;
  /// Those at its other addresses, whose failures say nothing of the peer.
  std::vector<ConnectionId> other_redials_;
  /// Likewise, those over control lanes.
  std::vector<ConnectionId> lane_redials_;
  /// It has answered at an address of its own, which it may have lost since.
  bool is_reached_directly_ = false;
  TimerId redial_timer_;
  /// While a lane carries the link: the next attempt to go back to an address.
  TimerId return_timer_;
  /// While a heartbeat from check_link() is unanswered.
  TimerId check_timer_;
  /// Once its present address has refused: the limit on the wait for another.
  TimerId loss_timer_;
  Duration redial_delay_{};
  TimePoint resumed_at_{};
};

using PeerPtr = std::shared_ptr<OutboundPeer>;

}  // namespace railio::detail
