#include "engine/core/peers.h"

#include "engine/core/core.h"
#include "engine/core/notification_manager.h"

#include "engine/core/peer_state.h"
#include "engine/core/wire.h"

namespace railio::detail {

/// A connection that is not yet a peer. It lasts as long as somebody waits for it.
class Peers::Dial final : public Observer, public std::enable_shared_from_this<Dial> {
 public:
  Dial(Peers& peers, control::Endpoint endpoint)
      : peers_(peers), core_(peers.core_), endpoint_(std::move(endpoint)) {}

  void start() { connection_ = core_.switchboard.dial(endpoint_, 0, shared_from_this()); }

  void add(Seconds timeout, Connected connected) {
    const std::uint64_t number = ++last_caller_;
    const auto give_up = [self = shared_from_this(), number, timeout] {
      const Caller caller = std::move(self->callers_.extract(number).mapped());
      if (self->callers_.empty()) self->hang_up();
      caller.connected(fail(self->explain(make_error(
          ErrorCode::deadline, "no answer in {} s; check the address, and any firewall on the way",
          timeout.count()))));
    };
    callers_[number] = {std::move(connected),
                        core_.timers.at(later(core_.now(), timeout), give_up)};
  }

  void abort(const Error& error) {
    const auto self = shared_from_this();
    hang_up();
    tell(fail(explain(error)));
  }

  void opened(ConnectionId /*id*/, control::Party party) override {
    if (!is_sound(party.introduction)) {
      return abort({ErrorCode::peer_lost, "its introduction is malformed"});
    }
    PeerPtr& peer = peers_.alive_[party.introduction.incarnation];
    if (peer) {
      // Reached before, by another name.
      core_.switchboard.send(connection_, control::Goodbye{});
      hang_up();
    } else {
      peer = std::make_shared<PeerState>(core_, connection_, endpoint_, std::move(party));
      core_.switchboard.hand_over(connection_, peer);
      core_.notifications->peer_connected(peer->id());
      core_.log(LogLevel::info, "connected to {}", peer->label());
      peers_.dials_.erase(to_string(endpoint_));
    }
    tell(PeerPtr(peer));
  }

  void received(ConnectionId /*id*/, control::Message /*message*/) override {}
  void failed(ConnectionId /*id*/, control::Fault fault) override { abort(to_error(fault)); }

 private:
  struct Caller {
    Connected connected;
    Timers::Id timer;
  };

  Error explain(const Error& error) const {
    return about(fmt::format("cannot connect to {}", to_string(endpoint_.address)), error);
  }

  void hang_up() {
    core_.switchboard.close(connection_);
    peers_.dials_.erase(to_string(endpoint_));
  }

  void tell(const Result<PeerPtr>& result) {
    for (const auto& [number, caller] : std::exchange(callers_, {})) {
      core_.timers.cancel(caller.timer);
      caller.connected(result);
    }
  }

  Peers& peers_;
  Core& core_;
  const control::Endpoint endpoint_;
  ConnectionId connection_ = 0;
  std::map<std::uint64_t, Caller> callers_;
  std::uint64_t last_caller_ = 0;
};

void Peers::connect(control::Endpoint endpoint, Seconds timeout, Connected connected) {
  if (endpoint.key.empty()) endpoint.key = *core_.options.secret;
  Status status = core_.check_open();
  if (status && endpoint.key.empty()) {
    status = fail(ErrorCode::denied,
                  "cannot connect to {}: the endpoint holds no key and this engine has no secret; "
                  "use the peer's whole endpoint, or the same secret on both sides",
                  to_string(endpoint.address));
  }
  if (!status) return connected(fail(status.error()));
  if (PeerPtr peer = find(endpoint)) return connected(std::move(peer));
  if (alive_.size() + dials_.size() >= *core_.options.max_peers) {
    return connected(fail(ErrorCode::exhausted,
                          "this engine has {} peers; close some, or raise max_peers",
                          *core_.options.max_peers));
  }
  std::shared_ptr<Dial>& dial = dials_[to_string(endpoint)];
  if (!dial) {
    dial = std::make_shared<Dial>(*this, std::move(endpoint));
    dial->start();
  }
  dial->add(timeout, std::move(connected));
}

// A wrong key must not find a peer that the right one connected.
PeerPtr Peers::find(const control::Endpoint& endpoint) const {
  const auto found = endpoint.incarnation != 0
                         ? alive_.find(endpoint.incarnation)
                         : std::ranges::find_if(alive_, [&](const auto& entry) {
                             return entry.second->endpoint().address == endpoint.address;
                           });
  if (found == alive_.end() || found->second->endpoint().key != endpoint.key) return nullptr;
  return found->second;
}

void Peers::retire(const PeerState& peer) {
  ++ending_;
  alive_.erase(peer.id());
}

void Peers::rails_changed() {
  for (const auto& [id, peer] : alive_) peer->rails_changed();
}

void Peers::close_all() {
  const Error closed = core_.check_open().error();
  while (!dials_.empty()) dials_.begin()->second->abort(closed);
  while (!alive_.empty()) PeerPtr(alive_.begin()->second)->close(closed);
}

}  // namespace railio::detail
