#include "engine/peer/outbound_peers.h"

#include <iterator>

namespace railio::detail {

namespace {

using namespace std::chrono_literals;

/// Most peers that stay away this long are dead, and an application may hold thousands.
constexpr Duration long_absence = 10min;

}  // namespace

/// A connection that is not yet a peer. It lasts as long as somebody waits for it.
class OutboundPeers::Dial final : public Observer, public std::enable_shared_from_this<Dial> {
 public:
  /// A redial makes no new peer. It brings a lost one back, or only has its writes fenced.
  Dial(OutboundPeers& peers, control::Endpoint endpoint, bool is_redial)
      : peers_(peers), endpoint_(std::move(endpoint)), is_redial_(is_redial) {}

  void start() {
    connection_ = control_.dial(endpoint_, 0, shared_from_this());
    if (std::ranges::any_of(callers_, retries)) limit_attempt();
  }

  void add(Seconds timeout, Connected connected, bool retry = false) {
    const std::uint64_t number = ++last_caller_;
    const auto give_up = [self = shared_from_this(), number, timeout] {
      const Caller caller = std::move(self->callers_.extract(number).mapped());
      const std::string hint = self->hint();
      if (self->callers_.empty()) self->hang_up();
      caller.connected(fail(self->explain(
          make_error(ErrorCode::deadline, "no answer in {} s; {}", timeout.count(), hint))));
    };
    callers_[number] = {std::move(connected), runtime_.timers.add(timeout, give_up),
                        retry ? std::optional(later(runtime_.now(), timeout)) : std::nullopt};
    if (retry && retry_timer_ == TimerId()) limit_attempt();
  }

  void abort(const Error& error) {
    if (step_ == Step::over) return;
    const auto self = shared_from_this();
    hang_up();
    tell(fail(explain(error)));
  }

  void opened(ConnectionId /*id*/, control::PeerIdentity party) override {
    if (const Status sound = check(party.introduction); !sound) return abort(sound.error());
    party_ = std::move(party);
    step_ = Step::waiting;
    begin();
  }

  void begin() {
    if (step_ != Step::waiting) return;
    if (peers_.is_busy(id())) return peers_.waiting_.add(shared_from_this());
    if (const auto known = peers_.peers_.find(id()); known != peers_.peers_.end()) {
      // Reached meanwhile, or by another name.
      hang_up();
      return tell(PeerPtr(known->second));
    }
    control::Begin request{++peers_.last_conversation_};
    if (const PeerPtr lost = peers_.find_lost(id())) {
      for (const RemotePtr& region : lost->regions->set_aside_regions())
        request.regions.push_back(region->id);
    }
    step_ = Step::asked;
    peers_.beginning_.insert(id());
    control_.send(connection_, request);
  }

  void received(ConnectionId /*id*/, control::Message message) override {
    const auto self = shared_from_this();
    if (const auto* refusal = std::get_if<control::Refusal>(&message))
      return attempt_failed(fault_of(*refusal));
    const auto* answer = std::get_if<control::Begun>(&message);
    if (answer == nullptr || step_ != Step::asked)
      return abort({ErrorCode::peer_lost, "it sent a message out of turn"});
    PeerPtr peer = peers_.find_lost(id());
    if (!peer && is_redial_) {
      control_.send(connection_, control::Goodbye{});
      return peers_.give_up_on(id());
    }
    runtime_.log(LogLevel::info, "connected to '{}' at {}{}", party_.introduction.name,
                 to_string(endpoint_.address), peer ? " again" : "");
    if (!peer)
      peer = std::make_shared<OutboundPeer>(peers_.engine_, peers_, endpoint_, party_.introduction);
    leave();
    peers_.forget_lost(id());
    peers_.peers_[id()] = peer;
    runtime_.resources.add();
    peer->begin(connection_, party_, *answer);
    for (const auto& [number, caller] : callers_) {
      if (caller.retries_until) peer->regions->retry_missing_until(*caller.retries_until);
    }
    tell(peer);
  }

  // A listener waits only so long for Begin.
  void failed(ConnectionId /*id*/, control::Fault fault) override {
    if (step_ != Step::waiting) return attempt_failed(fault);
    step_ = Step::dialling;
    start();
  }

 private:
  enum class Step : std::uint8_t { dialling, waiting, asked, over };

  struct Caller {
    Connected connected;
    TimerId timer;
    /// Set if it retries.
    std::optional<TimePoint> retries_until;
  };
  using Callers = std::map<std::uint64_t, Caller>;

  static bool retries(const Callers::value_type& entry) {
    return entry.second.retries_until.has_value();
  }

  /// An address that has gone stays silent, while its name may have moved to another.
  void limit_attempt() {
    runtime_.timers.set(retry_timer_, *runtime_.options.connect_timeout,
                        [self = shared_from_this()] {
                          if (self->step_ != Step::dialling) return;
                          self->control_.close(self->connection_);
                          self->start();
                        });
  }

  /// A caller that retries also waits for an engine to start, or to replace one that drains.
  bool is_worth_retrying(control::Reason reason) const {
    return may_pass(reason) || reason == control::Reason::refused ||
           (reason == control::Reason::stale && endpoint_.incarnation == 0);
  }

  std::string hint() const {
    if (last_failure_) return "the last attempt gave: " + last_failure_->message;
    if (step_ == Step::waiting) return "this engine is still closing its earlier connection to it";
    return "check the address, the name service, and any firewall on the way";
  }

  void attempt_failed(const control::Fault& fault) {
    if (!is_worth_retrying(fault.reason) || std::ranges::none_of(callers_, retries))
      return abort(to_error(fault));
    control_.close(std::exchange(connection_, 0));
    enter(Step::dialling);
    last_failure_ = to_error(fault);
    pause_ = std::clamp<Duration>(2 * pause_, 10ms, 250ms);
    runtime_.timers.set(retry_timer_, pause_, [self = shared_from_this()] { self->start(); });
    Callers failed = std::exchange(callers_, {});
    std::ranges::copy_if(failed, std::inserter(callers_, callers_.end()), retries);
    std::erase_if(failed, retries);
    tell(failed, fail(explain(to_error(fault))));
  }

  Error explain(const Error& error) const {
    return about(fmt::format("cannot connect to {}", to_string(endpoint_.address)), error);
  }

  std::uint64_t id() const { return party_.introduction.incarnation; }

  void enter(Step next) {
    if (std::exchange(step_, next) != Step::asked) return;
    peers_.beginning_.erase(id());
    peers_.resume_dials();
  }

  void leave() {
    enter(Step::over);
    runtime_.timers.cancel(retry_timer_);
    if (!is_redial_) peers_.dials_.erase(to_string(endpoint_));
  }

  void hang_up() {
    control_.close(connection_);
    leave();
  }

  void tell(const Result<PeerPtr>& result) { tell(std::exchange(callers_, {}), result); }
  void tell(const Callers& callers, const Result<PeerPtr>& result) {
    for (const auto& [number, caller] : callers) {
      runtime_.timers.cancel(caller.timer);
      caller.connected(copy_of(result));
    }
  }

  OutboundPeers& peers_;
  Runtime& runtime_ = peers_.runtime_;
  ControlDispatcher& control_ = peers_.engine_.lanes.control;
  const control::Endpoint endpoint_;
  const bool is_redial_;
  ConnectionId connection_ = 0;
  control::PeerIdentity party_;
  Step step_ = Step::dialling;
  std::optional<Error> last_failure_;
  Duration pause_{};
  TimerId retry_timer_;
  Callers callers_;
  std::uint64_t last_caller_ = 0;
};

void OutboundPeers::connect(control::Endpoint endpoint, Seconds timeout, Connected connected,
                            bool retry) {
  if (endpoint.key.empty()) endpoint.key = *runtime_.options.secret;
  Status status = runtime_.check_open();
  if (status && endpoint.key.empty()) {
    status = fail(ErrorCode::denied,
                  "cannot connect to {}: the endpoint holds no key and this engine has no secret; "
                  "use the peer's whole endpoint, or the same secret (RAILIO_SECRET) on both sides",
                  to_string(endpoint.address));
  }
  if (!status) return connected(fail(status.error()));
  if (PeerPtr peer = find(endpoint)) return connected(std::move(peer));
  const auto is_alive = [](const auto& entry) { return !entry.second->ended(); };
  const std::size_t most = *runtime_.options.max_peers;
  if (peers_.size() + dials_.size() >= most &&
      static_cast<std::size_t>(std::ranges::count_if(peers_, is_alive)) + dials_.size() >= most) {
    return connected(fail(ErrorCode::exhausted,
                          "this engine has {} peers; close some, or raise max_peers", most));
  }
  std::shared_ptr<Dial>& dial = dials_[to_string(endpoint)];
  if (!dial) {
    dial = std::make_shared<Dial>(*this, std::move(endpoint), false);
    dial->start();
  }
  dial->add(timeout, std::move(connected), retry);
}

// A wrong key must not find a peer that the right one connected.
PeerPtr OutboundPeers::find(const control::Endpoint& endpoint) const {
  const auto found = endpoint.incarnation != 0
                         ? peers_.find(endpoint.incarnation)
                         : std::ranges::find_if(peers_, [&](const auto& entry) {
                             return !entry.second->ended() && !entry.second->draining() &&
                                    entry.second->endpoint().address == endpoint.address;
                           });
  if (found == peers_.end() || found->second->ended() ||
      found->second->endpoint().key != endpoint.key)
    return nullptr;
  return found->second;
}

PeerPtr OutboundPeers::find_lost(std::uint64_t id) const {
  const auto found = lost_.find(id);
  return found == lost_.end() ? nullptr : found->second.peer.lock();
}

bool OutboundPeers::is_busy(std::uint64_t id) const {
  const auto known = peers_.find(id);
  const PeerPtr lost = find_lost(id);
  return beginning_.contains(id) || (known != peers_.end() && known->second->ended()) ||
         (lost && !lost->are_paths_idle());
}

void OutboundPeers::resume_dials() {
  for (const auto& dial : std::exchange(waiting_, {}).alive())
    runtime_.defer([dial] { dial->begin(); });
}

void OutboundPeers::concluded(const PeerPtr& peer, bool may_return) {
  runtime_.resources.done(peers_.erase(peer->id()));
  resume_dials();
  if (!may_return && !(peer->has_unfenced_writes() && runtime_.is_open())) return;
  std::vector<control::Endpoint> endpoints = peer->other_endpoints();
  endpoints.insert(endpoints.begin(), peer->reached());
  lost_[peer->id()] = {may_return ? peer : nullptr, std::move(endpoints),
                       peer->has_unfenced_writes(), runtime_.now()};
  redial_later(peer->id());
}

void OutboundPeers::redial_later(std::uint64_t id) {
  Lost& lost = lost_.at(id);
  const Duration absence = runtime_.now() - lost.since;
  const Duration pause = absence > long_absence ? 10s : std::clamp<Duration>(absence, 40ms, 1s);
  lost.timer = runtime_.timers.add(pause, [this, id] { redial(id); });
}

void OutboundPeers::redial(std::uint64_t id) {
  Lost& lost = lost_.at(id);
  if (lost.peer.expired()) {
    // Messages on the channels that it opens must still wait for the fence.
    const bool is_connected = inbound_.find(id) != nullptr;
    if (!lost.has_unfenced_writes || (!is_connected && runtime_.now() - lost.since > long_absence))
      return give_up_on(id);
    if (!is_connected) return redial_later(id);
  }
  const auto start = [&](std::size_t at, Connected connected) {
    const auto dial = std::make_shared<Dial>(*this, lost.endpoints[at], true);
    lost.dials[at] = dial;
    dial->start();
    dial->add(*runtime_.options.connect_timeout, std::move(connected));
  };
  lost.dials.resize(lost.endpoints.size());
  for (std::size_t at = 1; at < lost.endpoints.size(); ++at) {
    if (lost.dials[at].expired()) start(at, [](const Result<PeerPtr>& /*result*/) {});
  }
  start(0, [this, id](const Result<PeerPtr>& result) {
    if (!lost_.contains(id)) return;
    if (result || result.error().code != ErrorCode::stale) return redial_later(id);
    if (const PeerPtr peer = find_lost(id))
      peer->close(about(peer->label() + " is gone for good", result.error()));
    give_up_on(id);
  });
}

void OutboundPeers::give_up_on(std::uint64_t id) {
  forget_lost(id);
  engine_.channels.hold(id, false);
}

bool OutboundPeers::forget_lost(std::uint64_t id) {
  const auto node = lost_.extract(id);
  if (node.empty()) return false;
  runtime_.timers.cancel(node.mapped().timer);
  for (const std::weak_ptr<Dial>& each : node.mapped().dials) {
    if (const auto dial = each.lock()) dial->abort({ErrorCode::closed, "it is not needed"});
  }
  return true;
}

void OutboundPeers::close_all(const Error& why) {
  while (!dials_.empty()) dials_.begin()->second->abort(why);
  for (const auto& [id, peer] : peers_) peer->close(why);
  while (!lost_.empty()) {
    const std::uint64_t id = lost_.begin()->first;
    const PeerPtr peer = find_lost(id);
    peer ? peer->close(why) : void(forget_lost(id));
  }
}

}  // namespace railio::detail
