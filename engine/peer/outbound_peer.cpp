#include "engine/base/ip_address.h"
#include "engine/peer/outbound_peers.h"

namespace railio::detail {
namespace {

constexpr Duration first_redial_delay = std::chrono::milliseconds(40);
constexpr Duration link_check_time = std::chrono::milliseconds(50);
constexpr Duration other_addresses_time = std::chrono::milliseconds(500);

}  // namespace

OutboundPeer::OutboundPeer(const Collaborators& engine, OutboundPeers& owner,
                           control::Endpoint endpoint, const control::Introduction& introduction)
    : ControlLink(engine.lanes, introduction,
                  fmt::format("peer '{}' at {}", introduction.name, to_string(endpoint.address))),
      router(engine.lanes, *this, std::bind_front(&OutboundPeer::rerouted, this)),
      transfers(engine.transfers, *this,
                [this] {
                  update_hold();
                  if (!transfers->abandoned.has_writes()) router->redistribute();
                }),
      sessions(engine.regions, engine.registrar, *transfers, *router),
      regions(*transfers),
      channels(engine.lanes, engine.channels, *this),
      engine_(engine),
      owner_(owner),
      endpoint_(std::move(endpoint)) {}

void OutboundPeer::begin(ConnectionId connection, const control::PeerIdentity& party,
                         const control::Begun& answer) {
  joins_ = party.connection;
  reached_ = context_.control.plane().dialled(connection).value_or(endpoint_.address);
  local_host_ = context_.control.plane().local_host(connection);
  open_link(connection, false);
  if (answer.is_draining) mark_draining();
  has_unfenced_writes_ = false;
  update_hold();
  regions->restore(answer.closed);
  for (const SessionPtr& session : sessions->all()) session->reset_paths();
  on(control::RailsChanged{party.introduction.backends, party.introduction.hosts});
}

std::vector<control::Endpoint> OutboundPeer::other_endpoints() const {
  std::vector<control::Endpoint> others;
  // Behind a NAT or a VPN, its own addresses mean nothing here, or lead around the tunnel.
  if (!is_reached_directly_) return others;
  for (const std::string& host : introduction().hosts) {
    if (host != reached_.host && parse_subnet(host))
      others.push_back({{host, reached_.port}, id(), endpoint_.key});
  }
  return others;
}

ConnectionId OutboundPeer::dial_again(const std::shared_ptr<Observer>& observer,
                                      const ConnectionEnds& ends) {
  control::Endpoint endpoint = reached();
  if (!ends.destination.empty())
    endpoint.address = {ends.destination, reached_.port, ends.interface, ends.source};
  return context_.control.dial(endpoint, joins_, observer);
}

// A fence waits for the control connection, so heartbeats alone would find its failure too late.
void OutboundPeer::check_link() {
  const bool has_other_ways = introduction().hosts.size() > 1 || control_lanes_->has_standby();
  if (!has_other_ways || lost() || is_resuming() || check_timer_ != TimerId()) return;
  send_heartbeat(true);
  check_timer_ = runtime_.timers.add(link_check_time, [this] {
    check_timer_ = {};
    on_silence();
  });
}

void OutboundPeer::mark_draining() {
  *draining_ =
      make_error(ErrorCode::stale, "{} is draining; send new work to its successor", label());
}

void OutboundPeer::on(const control::Draining& /*notice*/) {
  mark_draining();
  if (transfers->operations.empty()) return send(control::Drained{});
  transfers->on_idle = [this] { send(control::Drained{}); };
}

bool OutboundPeer::dispatch(const control::Message& message) {
  return control::dispatch(message,
                           [this](const auto& body) -> decltype(this->on(body)) { on(body); });
}

void OutboundPeer::on(const control::Goodbye& /*goodbye*/) {
  const Error why = make_error(ErrorCode::peer_lost, "{} has closed", label());
  is_final_ = true;
  disconnect(why, true);
  has_unfenced_writes_ = false;
  for (const SessionPtr& session : sessions->all()) session->end(draining().value_or(why));
}

void OutboundPeer::on(const control::Refusal& refusal) {
  lose(make_error(ErrorCode::peer_lost, "it has dropped us: {}", refusal.text.substr(0, 512)));
}

void OutboundPeer::on(const control::Notified& answer) {
  const auto found = transfers->operations.find(answer.transfer);
  if (found == transfers->operations.end())
    return transfers->notifications.give_back(answer.transfer);
  OperationPtr(found->second)->answered(error_of(answer.status), answer);
}

void OutboundPeer::on(const control::RailsChanged& change) {
  if (const Status sound = check(change); !sound) return lose(sound.error());
  introduction_.hosts = change.hosts;
  is_reached_directly_ |= std::ranges::count(change.hosts, reached_.host) > 0;
  auto& offers = introduction_.backends;
  bool has_new_rails = false;
  for (std::size_t i = 0; i < std::min(offers.size(), change.backends.size()); ++i) {
    const control::BackendOffer& fresh = change.backends[i];
    // Lanes stand on the rails that are known. A handshake may be older than the last message.
    if (fresh.name != offers[i].name || fresh.rails.size() < offers[i].rails.size() ||
        (offers[i].unavailable.empty() && !fresh.unavailable.empty()))
      continue;
    has_new_rails |= fresh.rails.size() > offers[i].rails.size();
    offers[i] = fresh;
  }
  if (has_new_rails) std::ranges::for_each(sessions->all(), &SessionState::route_soon);
  rails_changed();
}

void OutboundPeer::rails_changed() {
  router->rails_changed();
  if (needs_lanes()) channels->rails_changed();
}

void OutboundPeer::rerouted(bool must_requeue) {
  channels->select_lanes();
  control_lanes_->keep_standby(router->lanes);
  if (must_requeue) for_each_value(transfers->operations, std::mem_fn(&Operation::requeue));
}

void OutboundPeer::update_hold() {
  engine_.channels.hold(id(), transfers->abandoned.has_writes() || has_unfenced_writes_);
}

void OutboundPeer::opened(ConnectionId id, control::PeerIdentity /*party*/) {
  std::erase(redials_, id);
  std::erase(other_redials_, id);
  const bool is_on_lane = std::erase(lane_redials_, id) > 0;
  stop_redialling();
  is_on_lane ? leave_lane_later() : runtime_.timers.cancel(return_timer_);
  const control::Address before =
      std::exchange(reached_, context_.control.plane().dialled(id).value_or(reached_));
  if (!is_on_lane) local_host_ = context_.control.plane().local_host(id);
  move_link_to(id);
  for (const LanePtr& lane : router->lanes.all()) {
    // These have taken the same way, and would each find that out in turn.
    if (before != reached_ && lane->rail().info.follows_control) lane->fail_if_idle();
  }
  resumed_at_ = runtime_.now();
  ++runtime_.counters->reconnections;
  if (is_on_lane) {
    runtime_.log(LogLevel::warning,
                 "{}: no address of it answers, so the control connection runs over a lane",
                 label());
  } else {
    runtime_.log(LogLevel::info, "{}: the control connection has been made anew, to {}", label(),
                 to_string(reached_));
  }
}

// An engine listens for as long as it lives, so a refusal most likely means that it has ended.
void OutboundPeer::failed(ConnectionId id, control::Fault fault) {
  if (std::erase(other_redials_, id) + std::erase(lane_redials_, id) > 0) return;
  const bool is_redial = std::erase(redials_, id) > 0;
  if (!may_pass(fault.reason)) {
    if (!is_redial) return lose(to_error(fault));
    const Error cause = about("its connection broke, and cannot be made anew", to_error(fault));
    if (other_endpoints().empty() && !control_lanes_->has_standby() && lane_redials_.empty())
      return lose(cause);
    // A firewall or another host may have answered for that one address.
    if (loss_timer_ == TimerId())
      loss_timer_ = runtime_.timers.add(other_addresses_time, [this, cause] { lose(cause); });
  }
  if (is_redial) return;
  move_link_to(0);
  stop_redialling();
  redial_timer_ = runtime_.timers.add(std::max(runtime_.now(), resumed_at_ + first_redial_delay),
                                      [this] { redial(); });
}

void OutboundPeer::on_heard() {
  runtime_.timers.cancel(std::exchange(check_timer_, {}));
  if (!redials_.empty() || redial_delay_ != Duration::zero()) stop_redialling();
}

// It may be only this connection whose packets are lost.
void OutboundPeer::on_silence() {
  if (redial_delay_ == Duration::zero()) redial();
}

// Attempts overlap, since TCP would wait a whole second for a lost SYN.
void OutboundPeer::redial() {
  constexpr std::size_t max_at_once = 6;
  if (redials_.size() == max_at_once) {
    context_.control.close(redials_.front());
    redials_.pop_front();
  }
  redials_.push_back(dial_again(observer(), {}));
  // Its present address has had the first round to itself.
  if (redial_delay_ != Duration::zero()) dial_others(other_endpoints());
  // A lane comes last, since a connection on it has to be polled.
  if (redial_delay_ > first_redial_delay) {
    for (control::MakeStream& lane : control_lanes_->take_standbys())
      lane_redials_.push_back(
          context_.control.dial(reached(), joins_, observer(), std::move(lane)));
  }
  redial_delay_ =
      std::clamp<Duration>(2 * redial_delay_, first_redial_delay, std::chrono::seconds(1));
  runtime_.timers.set(redial_timer_, redial_delay_, [this] { redial(); });
}

void OutboundPeer::dial_others(const std::vector<control::Endpoint>& endpoints) {
  for (const ConnectionId attempt : std::exchange(other_redials_, {}))
    context_.control.close(attempt);
  for (const control::Endpoint& other : endpoints)
    other_redials_.push_back(context_.control.dial(other, joins_, observer()));
}

void OutboundPeer::leave_lane_later() {
  runtime_.timers.set(return_timer_, std::chrono::seconds(1), [this] {
    std::vector<control::Endpoint> endpoints = other_endpoints();
    endpoints.insert(endpoints.begin(), reached());
    dial_others(endpoints);
    leave_lane_later();
  });
}

void OutboundPeer::stop_redialling() {
  for (const ConnectionId attempt : std::exchange(redials_, {})) context_.control.close(attempt);
  for (const ConnectionId attempt : std::exchange(lane_redials_, {}))
    context_.control.close(attempt);
  dial_others({});
  runtime_.timers.cancel(std::exchange(check_timer_, {}));
  runtime_.timers.cancel(std::exchange(loss_timer_, {}));
  runtime_.timers.cancel(redial_timer_);
  redial_delay_ = {};
}

void OutboundPeer::stop_work(const Error& why) {
  if (ended()) return;
  // A peer that has drained leaves nothing in doubt.
  const bool has_drained =
      draining() && why.code == ErrorCode::peer_lost && transfers->operations.empty();
  const Error refusal = ended_->emplace(has_drained ? *draining() : why);
  transfers->claims.mark_all_failed();
  regions->fail_lookups(refusal);
  for (const SessionPtr& session : sessions->all()) {
    if (!session->done()) session->end(refusal);
  }
  for_each_value(transfers->operations, [&](Operation& operation) { operation.stop(why); });
}

void OutboundPeer::close(const Error& why) {
  if (std::exchange(is_final_, true)) return;
  for (const SessionPtr& session : sessions->all()) session->end(why);
  if (lost()) {
    *ended_ = why;
    if (owner_.forget_lost(id())) conclude_conversation();
    return;
  }
  state_.enter(PeerState::closing);
  stop_work(why);
  channels->close_all(why);
  close_paths(why);
  close_timer_ = runtime_.timers.add(*runtime_.options.fence_timeout, [this] {
    close_timer_ = {};
    check_progress();
  });
  check_progress();
}

void OutboundPeer::lose(const Error& cause) {
  if (lost()) return;
  const Error loss = make_error(ErrorCode::peer_lost, "{} is lost: {}", label(), cause.message);
  runtime_.log(LogLevel::warning, "{}", loss.message);
  disconnect(loss, !ended());
}

void OutboundPeer::disconnect(const Error& why, bool reports_loss) {
  reports_loss_ = reports_loss;
  has_unfenced_writes_ = std::ranges::any_of(
      transfers->operations, [](const auto& entry) { return entry.second->job.op == Op::write; });
  update_hold();
  runtime_.timers.cancel(close_timer_);
  runtime_.timers.cancel(return_timer_);
  close_link(why);
  stop_redialling();
  stop_work(why);
  channels->abort_all(why);
  for (const LanePtr& lane : router->lanes.all()) lane->close(why);
  for_each_value(transfers->operations, [&](Operation& operation) { operation.answered(why); });
}

// Hanging up would drop the notifications that have not left yet.
bool OutboundPeer::has_delivered_all() const {
  if (transfers->operations.size() > transfers->abandoned.size() || !channels->empty())
    return false;
  return close_timer_ == TimerId() ||
         (transfers->operations.empty() && transfers->notifications.empty() &&
          !transfers->claims.awaits_owner() && are_paths_idle());
}

void OutboundPeer::advance() {
  if (state() == PeerState::closing && has_delivered_all()) {
    for (const LanePtr& lane : router->lanes.all()) lane->report_served();
    try_send(control::Goodbye{});
    return disconnect(Error(*ended()), false);
  }
  if (!lost()) return;
  if (drop_idle_paths()) owner_.resume_dials();
  if (state() != PeerState::disconnecting || !transfers->operations.empty() || !channels->empty() ||
      !std::ranges::all_of(router->lanes.all(), &OutboundLane::is_down)) {
    return;
  }
  if (reports_loss_ && !is_loss_reported())
    engine_.report_loss({introduction().name, id(), *lost()});
  state_.enter(PeerState::disconnected);
  conclude_conversation();
}

// Drops every reference back to the peer, so that it lasts no longer than its handles.
void OutboundPeer::conclude_conversation() {
  const PeerPtr self = share(this);
  sessions->clear_cache();
  transfers->claims.clear();
  transfers->notifications = {};
  transfers->last_notification = 0;
  regions->set_aside();
  router->clear();
  update_hold();
  owner_.concluded(self, !is_final_);
  if (!is_final_) return;
  state_.enter(PeerState::closed);
  finish();
}

}  // namespace railio::detail
