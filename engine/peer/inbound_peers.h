#pragma once

#include "engine/peer/inbound_peer.h"

namespace railio::detail {

/// The passive side: every connection that a peer has made to this engine.
class InboundPeers final : public Observer {
 public:
  explicit InboundPeers(InboundPeer::Collaborators engine) : engine_(std::move(engine)) {}

  control::Expected<void> admit(const control::PeerIdentity& party) override;
  void opened(ConnectionId id, control::PeerIdentity party) override;
  void received(ConnectionId id, control::Message message) override;
  void failed(ConnectionId id, control::Fault fault) override;

  /// Tells the peers that the rails' addresses have changed.
  void announce(const control::Introduction& fresh);
  /// Applies to later peers too, and never to this engine as its own peer.
  void drain();
  bool have_drained() const;
  void close_all();

  /// An engine has one conversation at most with this one. Null if it has none.
  InboundPeer* find(std::uint64_t incarnation) const;
  /// By incarnation.
  const std::map<std::uint64_t, std::shared_ptr<InboundPeer>>& all() const { return peers_; }

 private:
  /// A connection that has proved the key, until it is in use.
  struct Arrival {
    control::PeerIdentity party;
    TimerId timer;
    /// Once it has asked for a conversation, while the earlier one is being fenced.
    std::optional<control::Begin> request{};
  };

  control::Expected<void> check_room(std::uint64_t incarnation) const;
  /// The one that a further connection says it belongs to, or null.
  InboundPeer* joined_by(const control::PeerIdentity& party) const;
  void begin(ConnectionId id);
  void ended(std::uint64_t incarnation);
  /// False if `id` is not an arrival.
  bool forget_arrival(ConnectionId id);
  void reject(ConnectionId id);

  const InboundPeer::Collaborators engine_;
  Runtime& runtime_ = engine_.lanes.runtime;
  ControlDispatcher& control_ = engine_.lanes.control;
  std::map<std::uint64_t, std::shared_ptr<InboundPeer>> peers_;
  std::map<ConnectionId, Arrival> arrivals_;
  /// The arrivals that wait for the end of a conversation, by its peer's incarnation.
  std::multimap<std::uint64_t, ConnectionId> successors_;
  /// The last announcement, which a handshake that was under way has missed.
  std::optional<control::RailsChanged> rails_;
  bool is_draining_ = false;
};

}  // namespace railio::detail
