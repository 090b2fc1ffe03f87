#pragma once

#include "engine/channel/channel_table.h"
#include "engine/events/duplicate_filter.h"
#include "engine/lease/lease_table.h"
#include "engine/memory/region_table.h"
#include "engine/peer/control_link.h"
#include "engine/routing/inbound_lanes.h"
#include "engine/transport/late_registrar.h"

namespace railio::detail {

/// A peer that has connected to this engine, for one conversation: what it may reach, and the
/// handlers of its requests.
class InboundPeer final : public ControlLink, public RegionUser {
 public:
  struct Collaborators {
    const LaneContext& lanes;
    RegionTable& regions;
    LateRegistrar& registrar;
    LeaseTable& leases;
    NotificationManager& events;
    Channels& channels;
    ReportLoss report_loss;
  };

  /// `conversation` is as its Begin numbered it. `ended` is called when nothing of it is left.
  InboundPeer(const Collaborators& engine, ConnectionId connection,
              const control::Introduction& introduction, std::uint64_t conversation, Task ended);

  /// It may have keys for `regions` from an earlier conversation. Gives those that have closed.
  std::vector<std::uint64_t> begin(const std::vector<std::uint64_t>& regions);
  /// Tells it of keys that have come while it was away.
  void catch_up();
  /// Takes a further connection, which has started with this message.
  void join(ConnectionId connection, const control::Message& message);

  /// For a closing engine: ends what the peer must hear the end of, before it is hung up on.
  void close_channels_and_paths(const Error& why);
  void hang_up() { disconnect(std::nullopt); }
  void lose(const Error& cause) override { disconnect(cause); }
  /// Disconnects a peer that has begun a new conversation. It is not reported as lost.
  void supersede();

  ConnectionId first_connection() const { return first_connection_; }
  std::uint64_t conversation() const { return conversation_; }
  const InboundLanes& lanes() const { return lanes_; }
  const ServedCounters& served() const { return served_; }

  /// Has it start no further work, but for that under leases.
  void drain() { send(control::Draining{}); }
  bool has_drained() const { return has_drained_; }

 private:
  class Host;

  void opened(ConnectionId /*id*/, control::PeerIdentity /*party*/) override {}
  void failed(ConnectionId id, control::Fault fault) override;
  bool dispatch(const control::Message& message) override;
  void on_heard() override { recalls_.heard_from_peer(); }
  void advance() override;
  void release_region(std::uint64_t region, const Error& why, Task released) override;
  void keys_changed(std::uint64_t region) override;

  void on(const control::FindRegions& request);
  void on(const control::AskKeys& request);
  void on(const control::RegionReleased& released) {
    recalls_.complete({Recalls::Kind::region, released.region});
  }
  void on(const control::OpenLane& request) { lanes_.on(request); }
  void on(const control::CloseLane& request) { lanes_.on(request); }
  void on(const control::OpenControlLane& request) { control_lanes_->on(request); }
  void on(const control::ControlLaneClosed& closed) { control_lanes_->on(closed); }
  void on(const control::Notify& notify) { answer(notify.transfer, deliver(notify)); }
  void on(const control::Inquire& inquiry);
  void on(const control::ClaimLease& claim) { engine_.leases.claim(holder_, claim.lease); }
  void on(const control::LeaseReleased& released) {
    recalls_.complete({Recalls::Kind::lease, released.lease});
  }
  void on(const control::FailLease& failure);
  void on(const control::RenewLeases& renewal);
  void on(const control::RunAtomic& request);
  void on(const control::Served& report);
  void on(const control::Drained& /*answer*/) { has_drained_ = true; }
  void on(const control::Goodbye& /*goodbye*/) { hang_up(); }
  void on(const control::AboutChannel auto& message) { channels_.on(message); }

  void answer(std::uint64_t transfer, const Status& outcome);
  Status deliver(const control::Notify& notify);
  /// From any thread.
  void count_served(Rail& rail, std::uint64_t bytes, std::uint64_t transfers);
  void give_keys(const RegionPtr& region);
  void disconnect(const std::optional<Error>& cause);

  const Collaborators& engine_;
  const ConnectionId first_connection_;
  const std::uint64_t conversation_;
  const Task on_ended_;
  ConnectionId newest_connection_ = 0;
  /// While the link has no connection.
  TimerId grace_timer_;
  /// Set if the peer left without a Goodbye.
  std::optional<Error> loss_;
  bool is_superseded_ = false;
  bool has_drained_ = false;
  ServedCounters served_{};

  InboundLanes lanes_;
  ChannelTable channels_;
  DuplicateFilter notifications_;
  /// The open regions whose keys it has.
  std::set<std::uint64_t> given_keys_;
  Recalls recalls_;
  LeaseHolder holder_{*this, recalls_};
};

}  // namespace railio::detail
