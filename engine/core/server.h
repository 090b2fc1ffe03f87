#pragma once

#include <map>
#include <memory>

#include "engine/core/switchboard.h"
#include "engine/runtime/monitor.h"
#include "engine/runtime/timers.h"

namespace railio::detail {

class Client;

/// The passive side: every connection that a peer has made to this engine. Guarded by the engine's
/// lock.
class Server final : public Observer {
 public:
  explicit Server(Core& core) : core_(core) {}

  control::Expected<void> admit(const control::Party& party) override;
  void opened(ConnectionId id, control::Party party) override;
  void received(ConnectionId id, control::Message message) override;
  void failed(ConnectionId id, control::Fault fault) override;

  /// Takes a closed region's keys back. The condition holds once no peer can use them: each has let
  /// go, or has had its lanes closed after `fence_timeout`.
  Condition recall(std::uint64_t region);

  void announce(const control::Introduction& fresh);

  /// One that has not ended.
  Client& client(std::uint64_t id) const { return *clients_.at(id); }
  /// An engine has one conversation at most with this one. Null if it has none.
  Client* client_of(std::uint64_t incarnation) const;
  /// For a client that has ended.
  void forget(const Client& client);
  /// For a closing engine: what its clients must hear the end of, before it hangs up.
  void close_channels_and_mappings();
  void close_all();

  const std::map<ConnectionId, std::shared_ptr<Client>>& clients() const { return clients_; }
  std::size_t size() const { return clients_.size(); }
  bool empty() const { return clients_.empty(); }

 private:
  /// A connection that has proved the key, until it is in use.
  struct Arrival {
    control::Party party;
    Timers::Id timer;
    /// Once it has asked for a conversation, while the earlier one is being fenced.
    std::optional<control::Begin> request{};
  };

  control::Expected<void> check_room(std::uint64_t incarnation) const;
  void begin(ConnectionId id);
  void join(ConnectionId id, Client& client, const control::Message& message);
  /// False if it was none.
  bool forget_arrival(ConnectionId id);
  void turn_away(ConnectionId id);

  Core& core_;
  std::map<ConnectionId, std::shared_ptr<Client>> clients_;
  std::map<std::uint64_t, Client*> by_incarnation_;
  std::map<ConnectionId, Arrival> arrivals_;
  /// The last announcement, which a handshake that was under way has missed.
  std::optional<control::RailsChanged> rails_;
};

}  // namespace railio::detail
