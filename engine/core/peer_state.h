#pragma once

#include <map>
#include <memory>
#include <vector>

#include "engine/core/note_budget.h"
#include "engine/core/remote_regions.h"
#include "engine/core/switchboard.h"

namespace railio::detail {

/// One incarnation of an engine that this one has connected to. Its outcome is its end: by then its
/// lanes are closed and its transfers final. Guarded by the engine's lock.
class PeerState final : public Observer,
                        public Outcome,
                        public std::enable_shared_from_this<PeerState> {
 public:
  PeerState(Core& core, ConnectionId connection, control::Endpoint endpoint, control::Party party);

  // Fixed.
  const control::Introduction& introduction() const { return party_.introduction; }
  std::uint64_t id() const { return party_.introduction.incarnation; }
  /// As the caller gave it.
  const control::Endpoint& endpoint() const { return endpoint_; }
  const std::string& label() const { return label_; }

  /// Why it takes no more work.
  const std::optional<Error>& ended() const { return ended_; }
  /// Set once the control connection is gone, so that no fence can be had.
  const std::optional<Error>& lost() const { return lost_; }

  /// Stops its transfers, lets them end and notify, and then says goodbye.
  void close(const Error& why);
  /// Closes its lanes and fails its transfers.
  void lose(const Error& cause);

  bool try_send(const control::Message& message);
  /// Loses the peer if the message cannot even be queued.
  void send(const control::Message& message);
  /// A further connection to the same engine, for a lane.
  ConnectionId dial_again(std::shared_ptr<Observer> observer);

  /// Null past the limit on lanes.
  std::shared_ptr<OutboundLane> lane(std::size_t backend, Route route);
  const std::vector<std::shared_ptr<OutboundLane>>& lanes() const { return lanes_; }

  void opened(ConnectionId /*id*/, control::Party /*party*/) override {}
  void received(ConnectionId id, control::Message message) override;
  void failed(ConnectionId id, control::Fault fault) override;

  RemoteRegions regions;
  std::map<std::uint64_t, std::shared_ptr<TransferState>> transfers;
  /// By the ids of their regions.
  std::map<std::vector<std::uint64_t>, std::shared_ptr<SessionState>> cached_sessions;
  NoteBudget notes;
  std::uint64_t last_notification = 0;
  /// Where the next transfer starts among its session's lanes.
  std::size_t rotation = 0;
  bool fallback_logged = false;

 private:
  void end(const Error& why);
  void disconnect(const Error& why, bool report);
  OutboundLane* lane_named(control::LaneName name);

  Core& core_;
  const ConnectionId connection_;
  const control::Endpoint endpoint_;
  const control::Party party_;
  const std::string label_;
  /// The address that answered. A name with several must not send lanes to another host.
  const control::Address reached_;
  std::optional<Error> ended_;
  std::optional<Error> lost_;
  /// A lane's number is its position.
  std::vector<std::shared_ptr<OutboundLane>> lanes_;
};

}  // namespace railio::detail
