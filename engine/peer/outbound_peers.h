#pragma once

#include "engine/peer/inbound_peers.h"
#include "engine/peer/outbound_peer.h"

namespace railio::detail {

/// The peers that this engine has connected to, one for each incarnation, and the dials under way.
/// A peer that is lost is dialled again for as long as a handle holds it.
class OutboundPeers {
 public:
  using Connected = std::function<void(Result<PeerPtr>)>;

  OutboundPeers(OutboundPeer::Collaborators engine, const InboundPeers& inbound)
      : engine_(std::move(engine)), inbound_(inbound) {}

  /// Calls `connected` exactly once, perhaps before it returns. With `retry`, it outlasts failures
  /// that may pass.
  void connect(control::Endpoint endpoint, Seconds timeout, Connected connected,
               bool retry = false);
  void close_all(const Error& why);

  /// The peers whose conversations are not over, by incarnation.
  const std::map<std::uint64_t, PeerPtr>& all() const { return peers_; }

  /// A peer's conversation is over. Unless it `may_return`, it is closed for good.
  void concluded(const PeerPtr& peer, bool may_return);
  /// Stops dialling a lost peer. False if it was not being dialled.
  bool forget_lost(std::uint64_t id);
  /// Called when something that kept a new conversation from starting may be over.
  void resume_dials();

 private:
  class Dial;

  struct Lost {
    std::weak_ptr<OutboundPeer> peer;
    /// All are dialled in each round. Only the first is known to be its own.
    std::vector<control::Endpoint> endpoints;
    /// A peer with unfenced writes stays listed even after it is closed or its handles are gone.
    bool has_unfenced_writes = false;
    TimePoint since;
    TimerId timer{};
    /// For each endpoint.
    std::vector<std::weak_ptr<Dial>> dials{};
  };

  PeerPtr find(const control::Endpoint& endpoint) const;
  PeerPtr find_lost(std::uint64_t id) const;
  /// Whether a new conversation with it has to wait for another to begin or to end.
  bool is_busy(std::uint64_t id) const;
  void redial_later(std::uint64_t id);
  void redial(std::uint64_t id);
  /// Stops dialling a lost peer that is fenced or presumed dead, and releases its channels.
  void give_up_on(std::uint64_t id);

  const OutboundPeer::Collaborators engine_;
  Runtime& runtime_ = engine_.lanes.runtime;
  const InboundPeers& inbound_;
  std::map<std::uint64_t, PeerPtr> peers_;
  std::map<std::uint64_t, Lost> lost_;
  /// The peers that have been sent Begin, and have not answered.
  std::set<std::uint64_t> beginning_;
  std::uint64_t last_conversation_ = 0;
  /// By endpoint, so that callers who ask for the same one share a connection.
  std::map<std::string, std::shared_ptr<Dial>> dials_;
  /// Connected dials that wait for their turn to send Begin.
  WeakList<Dial> waiting_;
};

}  // namespace railio::detail
