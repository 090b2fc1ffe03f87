#include "engine/core/peers.h"

#include "engine/channel/channels.h"
#include "engine/core/core.h"
#include "engine/core/peer_state.h"
#include "engine/core/server.h"
#include "engine/core/wire.h"

namespace railio::detail {

namespace {

using namespace std::chrono_literals;

/// Most peers that stay away this long are dead, and an application may hold thousands.
constexpr Duration long_absence = 10min;

}  // namespace

/// A connection that is not yet a peer. It lasts as long as somebody waits for it.
class Peers::Dial final : public Observer, public std::enable_shared_from_this<Dial> {
 public:
  /// A redial makes no new peer. It brings a lost one back, or only has its writes fenced.
  Dial(Peers& peers, control::Endpoint endpoint, bool is_redial)
      : peers_(peers), core_(peers.core_), endpoint_(std::move(endpoint)), is_redial_(is_redial) {}

  void start() { connection_ = core_.switchboard.dial(endpoint_, 0, shared_from_this()); }

  void add(Seconds timeout, Connected connected) {
    const std::uint64_t number = ++last_caller_;
    const auto give_up = [self = shared_from_this(), number, timeout] {
      const Caller caller = std::move(self->callers_.extract(number).mapped());
      if (self->callers_.empty()) self->hang_up();
      const char* const hint = self->id() != 0 && !self->has_asked_
                                   ? "this engine is still closing its earlier connection to it"
                                   : "check the address, and any firewall on the way";
      caller.connected(fail(self->explain(
          make_error(ErrorCode::deadline, "no answer in {} s; {}", timeout.count(), hint))));
    };
    callers_[number] = {std::move(connected),
                        core_.timers.at(later(core_.now(), timeout), give_up)};
  }

  void abort(const Error& error) {
    if (is_over_) return;
    const auto self = shared_from_this();
    hang_up();
    tell(fail(explain(error)));
  }

  void opened(ConnectionId /*id*/, control::Party party) override {
    if (!is_sound(party.introduction)) {
      return abort({ErrorCode::peer_lost, "its introduction is malformed"});
    }
    party_ = std::move(party);
    is_waiting_ = true;
    const auto self = shared_from_this();
    core_.monitor.when([self] { return self->is_over_ || !self->peers_.is_busy(self->id()); },
                       [self] { self->begin(); });
  }

  void received(ConnectionId /*id*/, control::Message message) override {
    const auto self = shared_from_this();
    if (const auto* refusal = std::get_if<control::Refusal>(&message))
      return abort(to_error(fault_of(*refusal)));
    const auto* answer = std::get_if<control::Begun>(&message);
    if (answer == nullptr || !has_asked_)
      return abort({ErrorCode::peer_lost, "it spoke out of turn"});
    PeerPtr peer = peers_.find_lost(id());
    if (!peer && is_redial_) {
      core_.switchboard.send(connection_, control::Goodbye{});
      return peers_.give_up_on(id());
    }
    core_.log(LogLevel::info, "connected to '{}' at {}{}", party_.introduction.name,
              to_string(endpoint_.address), peer ? " again" : "");
    if (!peer) peer = std::make_shared<PeerState>(core_, endpoint_, party_);
    leave();
    peers_.forget_lost(id());
    peers_.alive_[id()] = peer;
    peer->begin(connection_, party_, *answer);
    tell(peer);
  }

  // A listener waits only so long for Begin.
  void failed(ConnectionId /*id*/, control::Fault fault) override {
    std::exchange(is_waiting_, false) ? start() : abort(to_error(fault));
  }

 private:
  struct Caller {
    Connected connected;
    Timers::Id timer;
  };

  Error explain(const Error& error) const {
    return about(fmt::format("cannot connect to {}", to_string(endpoint_.address)), error);
  }

  std::uint64_t id() const { return party_.introduction.incarnation; }

  void begin() {
    if (is_over_ || !std::exchange(is_waiting_, false)) return;
    if (const auto known = peers_.alive_.find(id()); known != peers_.alive_.end()) {
      // Reached meanwhile, or by another name.
      hang_up();
      return tell(PeerPtr(known->second));
    }
    const PeerPtr lost = peers_.find_lost(id());
    control::Begin request{++peers_.last_conversation_};
    for (const RemotePtr& region : lost ? lost->regions.all() : std::vector<RemotePtr>())
      request.regions.push_back(region->id);
    has_asked_ = true;
    peers_.beginning_.insert(id());
    core_.switchboard.send(connection_, request);
  }

  void leave() {
    is_over_ = true;
    if (has_asked_) peers_.beginning_.erase(id());
    if (!is_redial_) peers_.dials_.erase(to_string(endpoint_));
  }

  void hang_up() {
    core_.switchboard.close(connection_);
    leave();
  }

  void tell(const Result<PeerPtr>& result) {
    for (const auto& [number, caller] : std::exchange(callers_, {})) {
      core_.timers.cancel(caller.timer);
      caller.connected(copy_of(result));
    }
  }

  Peers& peers_;
  Core& core_;
  const control::Endpoint endpoint_;
  const bool is_redial_;
  ConnectionId connection_ = 0;
  control::Party party_;
  /// It has a connection, and waits for its turn to send Begin.
  bool is_waiting_ = false;
  bool has_asked_ = false;
  bool is_over_ = false;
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
    dial = std::make_shared<Dial>(*this, std::move(endpoint), false);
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

PeerPtr Peers::find_lost(std::uint64_t id) const {
  const auto found = lost_.find(id);
  return found == lost_.end() ? nullptr : found->second.peer.lock();
}

PeerState* Peers::in_conversation(std::uint64_t id) const {
  for (const auto* peers : {&alive_, &ending_}) {
    if (const auto found = peers->find(id); found != peers->end()) return found->second.get();
  }
  return nullptr;
}

bool Peers::is_busy(std::uint64_t id) const {
  const PeerPtr lost = find_lost(id);
  return beginning_.contains(id) || ending_.contains(id) || (lost && !lost->importer->empty());
}

void Peers::retire(const PeerState& peer) { ending_.insert(alive_.extract(peer.id())); }

void Peers::concluded(const PeerPtr& peer, bool may_return) {
  ending_.erase(peer->id());
  if (!may_return && !(peer->has_unfenced_writes() && core_.is_open())) return;
  lost_[peer->id()] = {may_return ? peer : nullptr, peer->reached(), peer->has_unfenced_writes(),
                       core_.now()};
  redial_later(peer->id());
}

void Peers::redial_later(std::uint64_t id) {
  Lost& lost = lost_.at(id);
  const Duration absence = core_.now() - lost.since;
  const Duration pause = absence > long_absence ? 10s : std::clamp<Duration>(absence, 40ms, 1s);
  lost.timer = core_.timers.at(core_.now() + pause, [this, id] { redial(id); });
}

void Peers::redial(std::uint64_t id) {
  Lost& lost = lost_.at(id);
  if (lost.peer.expired()) {
    // Messages on the channels that it opens must still wait for the fence.
    const bool is_connected = core_.server->client_of(id) != nullptr;
    if (!lost.has_unfenced_writes || (!is_connected && core_.now() - lost.since > long_absence))
      return give_up_on(id);
    if (!is_connected) return redial_later(id);
  }
  const auto dial = std::make_shared<Dial>(*this, lost.endpoint, true);
  lost.dial = dial;
  dial->start();
  dial->add(*core_.options.connect_timeout, [this, id](const Result<PeerPtr>& result) {
    if (!lost_.contains(id)) return;
    if (result || result.error().code != ErrorCode::stale) return redial_later(id);
    if (const PeerPtr peer = find_lost(id))
      peer->close(about(peer->label() + " is gone for good", result.error()));
    give_up_on(id);
  });
}

void Peers::give_up_on(std::uint64_t id) {
  forget_lost(id);
  core_.channels->hold(id, false);
}

bool Peers::forget_lost(std::uint64_t id) {
  const auto node = lost_.extract(id);
  if (node.empty()) return false;
  core_.timers.cancel(node.mapped().timer);
  if (const auto dial = node.mapped().dial.lock())
    dial->abort({ErrorCode::closed, "it is not needed"});
  return true;
}

void Peers::rails_changed() {
  for (const auto& [id, peer] : alive_) peer->rails_changed();
}

void Peers::close_all() {
  const Error closed = core_.check_open().error();
  while (!dials_.empty()) dials_.begin()->second->abort(closed);
  while (!alive_.empty()) PeerPtr(alive_.begin()->second)->close(closed);
  for (const auto& [id, peer] : ending_) peer->close(closed);
  while (!lost_.empty()) {
    const std::uint64_t id = lost_.begin()->first;
    const PeerPtr peer = find_lost(id);
    peer ? peer->close(closed) : void(forget_lost(id));
  }
}

}  // namespace railio::detail
