#pragma once

#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "engine/channel/channel_table.h"
#include "engine/core/abandoned_transfers.h"
#include "engine/core/claims.h"
#include "engine/core/control_link.h"
#include "engine/core/note_budget.h"
#include "engine/core/remote_regions.h"
#include "engine/core/routing.h"
#include "engine/core/switchboard.h"
#include "engine/mapped/exporter.h"
#include "engine/mapped/importer.h"

namespace railio::detail {

struct BackendSlot;

/// One incarnation of an engine that this one has connected to, through all its conversations. Its
/// outcome is its end for good: by then its lanes are closed and its transfers final. Guarded by
/// the engine's lock.
class PeerState final : public Observer,
                        public Outcome,
                        public std::enable_shared_from_this<PeerState> {
 public:
  PeerState(Core& core, control::Endpoint endpoint, control::Party party);

  /// Starts its first conversation, or a further one once it has been lost.
  void begin(ConnectionId connection, const control::Party& party, const control::Begun& answer);

  // Fixed, but for the descriptions of its backends.
  const control::Introduction& introduction() const { return party_.introduction; }
  std::uint64_t id() const { return party_.introduction.incarnation; }
  /// As the caller gave it.
  const control::Endpoint& endpoint() const { return endpoint_; }
  const std::string& label() const { return label_; }

  /// Where it last answered, for that incarnation alone.
  control::Endpoint reached() const { return {reached_, id(), endpoint_.key}; }

  /// Why it takes no work.
  const std::optional<Error>& ended() const { return ended_; }
  /// Set once the control link is given up, so that no fence can be had.
  const std::optional<Error>& lost() const { return lost_; }
  /// Some were under way when it was lost, and only the next conversation fences those.
  bool has_unfenced_writes() const { return has_unfenced_writes_; }
  /// A closing peer's channels may need new lanes to deliver what they have.
  bool needs_lanes() const { return !ended_ || (!lost_ && !channels.empty()); }
  ControlLink& link() { return link_; }

  /// For good. Stops its transfers and channels, lets them end and notify, and then says goodbye.
  void close(const Error& why);
  /// Closes its lanes and fails its transfers. Its sessions wait for the next conversation.
  void lose(const Error& cause);
  /// After a change in `abandoned`.
  void hold_channels();

  bool try_send(const control::Message& message);
  /// Loses the peer if the message cannot even be queued.
  void send(const control::Message& message);
  /// A further connection to the same engine, for a lane.
  ConnectionId dial_again(std::shared_ptr<Observer> observer);

  /// The position of the backend in the peer's list, or why it cannot be used.
  Result<std::size_t> offer_of(const std::string& backend) const;
  /// What memory that every rail can serve needs of a backend, but for its costs.
  Needs bare_needs(const BackendSlot& slot) const;
  /// For a route of a backend that the peer offers. Null past the limit on lanes.
  LanePtr lane(std::size_t backend, Route route);
  OutboundLane* find_lane(std::size_t backend, Route route) const;
  const std::vector<LanePtr>& lanes() const { return lanes_; }
  /// For when a lane between these rails has failed. Idle ones cannot have noticed, and work would
  /// only be lost on them a second time.
  void fail_idle_lanes(std::size_t backend, Route route);

  std::shared_ptr<Routing> routing(Routing::Key key);
  /// Before the lock is let go, routings will choose again, and waiting transfers follow them.
  void lanes_changed();
  /// The same, and the transfers are dealt out anew even if the routings stay as they are.
  void deal_again();
  /// For when rails at either end have come back: pairs them anew, and tries failed lanes at once.
  void rails_changed();
  /// Counts it, and logs the first.
  void report_fallback(const std::string& explanation);

  void opened(ConnectionId id, control::Party party) override;
  void received(ConnectionId id, control::Message message) override;
  void failed(ConnectionId id, control::Fault fault) override;

  RemoteRegions regions;
  Claims claims;
  ChannelTable channels;
  std::shared_ptr<Importer> importer;
  std::shared_ptr<Exporter> exporter;
  /// Those that are `abandoned` too.
  std::map<std::uint64_t, std::shared_ptr<TransferState>> transfers;
  AbandonedTransfers abandoned;
  /// By the ids of their regions.
  std::map<std::vector<std::uint64_t>, std::shared_ptr<SessionState>> cached_sessions;
  NoteBudget notes;
  std::uint64_t last_notification = 0;
  /// Where the next transfer starts among its session's lanes.
  std::size_t rotation = 0;

 private:
  void end(const Error& why);
  void disconnect(const Error& why, bool report);
  void conclude_conversation();
  void end_sessions(const Error& why);
  OutboundLane* lane_named(control::LaneName name);
  void reroute();
  void on(const control::RegionList& list) { regions.on(list); }
  void on(const control::RegionClosed& closed) { regions.on(closed); }
  void on(const control::LaneOpened& opened);
  void on(const control::LaneClosed& closed);
  void on(const control::Notified& answer);
  void on(const control::RailsChanged& change);
  void on(const control::LeaseClaimed& claimed) { claims.on(claimed); }
  void on(const control::LeaseEnded& ended) { claims.on(ended); }
  void on(const control::LeaseStands& answer) { claims.on(answer); }
  void on(const control::Shares& answer) { importer->on(answer); }
  void on(const control::Unmap& recall) { importer->on(recall); }
  void on(const control::AskShares& ask) { exporter->on(ask); }
  void on(const control::RegionsMapped& answer) { exporter->on(answer); }
  void on(const control::Unmapped& answer) { exporter->on(answer); }
  void on(const control::Goodbye& goodbye);
  void on(const control::Refusal& refusal);
  template <class Other>
  void on(const Other& message);
  void on_silence(unsigned beats);
  void redial();
  void stop_redialling();

  Core& core_;
  ControlLink link_;
  const control::Endpoint endpoint_;
  control::Party party_;
  const std::string label_;
  /// The address that answered. A name with several must not send lanes to another host.
  control::Address reached_;
  std::optional<Error> ended_;
  std::optional<Error> lost_;
  bool closed_ = false;
  bool has_unfenced_writes_ = false;
  /// Attempts at a connection that is to take over the link, oldest first.
  std::deque<ConnectionId> redials_;
  Timers::Id redial_timer_;
  Duration redial_delay_{};
  TimePoint resumed_at_{};
  /// A lane's number is its position.
  std::vector<LanePtr> lanes_;
  std::map<std::pair<std::size_t, Route>, LanePtr> lanes_by_route_;
  std::map<Routing::Key, std::weak_ptr<Routing>> routings_;
  bool rerouting_ = false;
  bool must_deal_ = false;
  bool fallback_logged_ = false;
};

}  // namespace railio::detail
