#include "engine/core/peer_state.h"

#include "engine/channel/channels.h"
#include "engine/core/core.h"
#include "engine/core/outbound_lane.h"
#include "engine/core/peers.h"
#include "engine/core/sessions.h"
#include "engine/core/transfers.h"
#include "engine/core/wire.h"
#include "engine/lanes/lane_header.h"

namespace railio::detail {

namespace {

constexpr Duration first_redial_delay = std::chrono::milliseconds(40);

}  // namespace

PeerState::PeerState(Core& core, control::Endpoint endpoint, control::Party party)
    : regions(core, *this),
      claims(core, *this),
      channels(core, party_.introduction, std::bind_front(&PeerState::send, this)),
      core_(core),
      link_(core, [this](unsigned beats) { on_silence(beats); }),
      endpoint_(std::move(endpoint)),
      party_(std::move(party)),
      label_(
          fmt::format("peer '{}' at {}", party_.introduction.name, to_string(endpoint_.address))) {}

void PeerState::begin(ConnectionId connection, const control::Party& party,
                      const control::Begun& answer) {
  ended_ = lost_ = std::nullopt;
  party_.connection = party.connection;
  reached_ = core_.switchboard.plane().dialled(connection).value_or(endpoint_.address);
  core_.switchboard.hand_over(connection, shared_from_this());
  link_.open(connection);
  const auto send = std::bind_front(&PeerState::send, this);
  importer = std::make_shared<Importer>(core_, party_.introduction, send);
  exporter = std::make_shared<Exporter>(core_, false, send);
  has_unfenced_writes_ = false;
  hold_channels();

  regions.restore(answer.closed);
  for (const SessionPtr& session : regions.sessions()) core_.sessions->plan_mapping(*session);
  control::RailsChanged rails;
  for (const control::BackendOffer& offer : party.introduction.backends)
    rails.descriptions.push_back(offer.description);
  on(rails);
}

void PeerState::received(ConnectionId /*id*/, control::Message message) {
  const Result<bool> is_ours = link_.receive(message);
  if (!is_ours) return lose(is_ours.error());
  if (!redials_.empty() || redial_delay_ != Duration::zero()) stop_redialling();
  if (*is_ours) std::visit([this](const auto& body) { this->on(body); }, message);
}

template <class Other>
void PeerState::on(const Other& message) {
  if constexpr (control::AboutChannel<Other> && !std::same_as<Other, control::OpenChannel>) {
    channels.on(message);
  } else {
    lose(protocol_error("it sent a message that only a dialler sends").value());
  }
}

void PeerState::on(const control::LaneOpened& opened) {
  if (OutboundLane* lane = lane_named(opened.lane)) lane->on(opened, 0);
}

void PeerState::on(const control::LaneClosed& closed) {
  if (OutboundLane* lane = lane_named(closed.lane)) lane->on(closed);
}

void PeerState::on(const control::Goodbye& /*goodbye*/) {
  const Error why = make_error(ErrorCode::peer_lost, "{} has closed", label_);
  closed_ = true;
  disconnect(why, true);
  has_unfenced_writes_ = false;
  end_sessions(why);
}

void PeerState::on(const control::Refusal& refusal) {
  lose(make_error(ErrorCode::peer_lost, "it has dropped us: {}", refusal.text.substr(0, 512)));
}

void PeerState::on(const control::Notified& answer) {
  const auto found = transfers.find(answer.transfer);
  if (found == transfers.end()) return notes.give_back(answer.transfer);
  core_.transfers->answered(*TransferPtr(found->second), error_of(answer.verdict), answer.value);
}

void PeerState::on(const control::RailsChanged& change) {
  auto& offers = party_.introduction.backends;
  for (std::size_t i = 0; i < std::min(offers.size(), change.descriptions.size()); ++i) {
    offers[i].description = change.descriptions[i];
  }
  rails_changed();
}

void PeerState::rails_changed() {
  if (!needs_lanes()) return;
  for (const auto& [key, weak] : routings_) {
    if (const auto routing = weak.lock()) routing->survey();
  }
  for (const LanePtr& lane : lanes_) lane->end_back_off();
  lanes_changed();
}

void PeerState::opened(ConnectionId id, control::Party /*party*/) {
  std::erase(redials_, id);
  stop_redialling();
  link_.move_to(id);
  resumed_at_ = core_.now();
  ++core_.counters.reconnections;
  core_.log(LogLevel::info, "{}: the control connection has been made anew", label_);
}

// An engine listens for as long as it lives, so a refusal is most likely word of its end.
void PeerState::failed(ConnectionId id, control::Fault fault) {
  using Reason = control::Reason;
  const bool is_redial = std::erase(redials_, id) > 0;
  const Reason why = fault.reason;
  if (why != Reason::unreachable && why != Reason::ended && why != Reason::timed_out &&
      why != Reason::exhausted) {
    return lose(is_redial ? about("its connection broke, and cannot be made anew", to_error(fault))
                          : to_error(fault));
  }
  if (is_redial) return;
  link_.move_to(0);
  stop_redialling();
  redial_timer_ = core_.timers.at(std::max(core_.now(), resumed_at_ + first_redial_delay),
                                  [this] { redial(); });
}

void PeerState::on_silence(unsigned beats) {
  if (ControlLink::is_timeout(beats)) return lose(link_.timeout_error());
  // A heartbeat has gone unanswered. It may be only this connection whose packets are lost.
  if (beats > 1 && redial_delay_ == Duration::zero()) redial();
}

// Attempts overlap, since TCP would wait a whole second for a lost SYN.
void PeerState::redial() {
  constexpr std::size_t most_at_once = 6;
  if (redials_.size() == most_at_once) {
    core_.switchboard.close(redials_.front());
    redials_.pop_front();
  }
  redials_.push_back(dial_again(shared_from_this()));
  redial_delay_ =
      std::clamp<Duration>(2 * redial_delay_, first_redial_delay, std::chrono::seconds(1));
  core_.timers.cancel(redial_timer_);
  redial_timer_ = core_.timers.at(core_.now() + redial_delay_, [this] { redial(); });
}

void PeerState::stop_redialling() {
  for (const ConnectionId attempt : redials_) core_.switchboard.close(attempt);
  redials_.clear();
  core_.timers.cancel(redial_timer_);
  redial_delay_ = {};
}

// News of an earlier generation is about a lane that is no more.
OutboundLane* PeerState::lane_named(control::LaneName name) {
  const bool current = name.number < lanes_.size() && lanes_[name.number]->name() == name;
  return current ? lanes_[name.number].get() : nullptr;
}

Result<std::size_t> PeerState::offer_of(const std::string& backend) const {
  const auto& offers = introduction().backends;
  const auto offer = std::ranges::find(offers, backend, &control::BackendOffer::name);
  if (offer == offers.end()) return fail(ErrorCode::unsupported, "the peer does not use it");
  if (!offer->unavailable.empty()) {
    return fail(ErrorCode::unsupported, "the peer cannot use it ({})", offer->unavailable);
  }
  return static_cast<std::size_t>(offer - offers.begin());
}

Needs PeerState::bare_needs(const BackendSlot& slot) const {
  const auto offer = slot.unavailable ? fail(*slot.unavailable) : offer_of(slot.name);
  if (!offer) return refusal_of(slot, offer.error());
  return {.offer = *offer,
          .local_keys = std::vector(slot.rails.size(), true),
          .remote_keys = std::vector(introduction().backends[*offer].rails.size(), true)};
}

void PeerState::fail_idle_lanes(std::size_t backend, Route route) {
  for (const LanePtr& lane : lanes_) {
    route.index = lane->route().index;
    if (lane->backend() == backend && lane->route() == route) lane->fail_if_idle();
  }
}

OutboundLane* PeerState::find_lane(std::size_t backend, Route route) const {
  const auto found = lanes_by_route_.find({backend, route});
  return found == lanes_by_route_.end() ? nullptr : found->second.get();
}

LanePtr PeerState::lane(std::size_t backend, Route route) {
  if (OutboundLane* known = find_lane(backend, route)) return known->shared_from_this();
  if (lanes_.size() == limits::lanes_per_peer) return nullptr;
  const auto& offer = introduction().backends[*offer_of(core_.backends[backend].name)];
  return lanes_by_route_[{backend, route}] = lanes_.emplace_back(std::make_shared<OutboundLane>(
             core_, shared_from_this(), static_cast<std::uint32_t>(lanes_.size()), backend, route,
             offer));
}

std::shared_ptr<Routing> PeerState::routing(Routing::Key key) {
  std::erase_if(routings_, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<Routing>& known = routings_[key];
  std::shared_ptr<Routing> routing = known.lock();
  if (!routing)
    known = routing = std::make_shared<Routing>(core_, shared_from_this(), std::move(key));
  routing->refresh();
  return routing;
}

void PeerState::lanes_changed() {
  if (std::exchange(rerouting_, true)) return;
  core_.monitor.soon([self = shared_from_this()] { self->reroute(); });
}

void PeerState::deal_again() {
  must_deal_ = true;
  lanes_changed();
}

void PeerState::reroute() {
  rerouting_ = false;
  bool changed = std::exchange(must_deal_, false);
  for (const auto& [key, weak] : routings_) {
    if (const auto routing = weak.lock()) changed |= routing->update();
  }
  channels.steer_all();
  if (!changed) return;
  for (const LanePtr& lane : lanes_) lane->clear_queue();
  for (const auto& [id, transfer] : std::map(transfers)) {
    transfer->queued = false;
    core_.transfers->proceed(*transfer);
  }
}

void PeerState::report_fallback(const std::string& explanation) {
  ++core_.counters.fallbacks;
  if (std::exchange(fallback_logged_, true)) return;
  core_.log(LogLevel::warning, "{}: falling back to {}", label_, explanation);
}

bool PeerState::try_send(const control::Message& message) { return !lost_ && link_.send(message); }

void PeerState::send(const control::Message& message) {
  if (lost_ || try_send(message)) return;
  // Not at once: the caller is in the middle of something.
  core_.monitor.soon([self = shared_from_this()] {
    self->lose({ErrorCode::exhausted, "it does not read what it is sent"});
  });
}

ConnectionId PeerState::dial_again(std::shared_ptr<Observer> observer) {
  return core_.switchboard.dial(reached(), party_.connection, std::move(observer));
}

void PeerState::close(const Error& why) {
  if (std::exchange(closed_, true)) return;
  end_sessions(why);
  if (lost_) {
    ended_ = why;
    if (core_.peers->forget_lost(id())) conclude_conversation();
    return;
  }
  end(why);
  channels.close_all(why);
  // Either end may free its memory next, which must not be mapped by then.
  importer->close(why);
  exporter->recall_all();
  const auto self = shared_from_this();
  // Hanging up would drop the notifications that have not left yet.
  const auto out_of_time = std::make_shared<bool>(false);
  const Timers::Id timer = core_.timers.at(later(core_.now(), *core_.options.fence_timeout),
                                           [out_of_time] { *out_of_time = true; });
  core_.monitor.when(
      [self, out_of_time] {
        const bool all_told = self->transfers.empty() && self->notes.empty() &&
                              !self->claims.awaits_owner() && self->importer->empty() &&
                              self->exporter->empty();
        return self->transfers.size() == self->abandoned.size() && self->channels.empty() &&
               (all_told || self->lost_ || *out_of_time);
      },
      [self, why, timer] {
        self->core_.timers.cancel(timer);
        self->try_send(control::Goodbye{});
        self->disconnect(why, false);
      });
}

void PeerState::lose(const Error& cause) {
  if (lost_) return;
  const Error loss = make_error(ErrorCode::peer_lost, "{} is lost: {}", label_, cause.message);
  core_.log(LogLevel::warning, "{}", loss.message);
  disconnect(loss, !ended_);
}

void PeerState::hold_channels() {
  core_.channels->hold(id(), abandoned.has_writes() || has_unfenced_writes_);
}

void PeerState::end_sessions(const Error& why) {
  for (const SessionPtr& session : regions.sessions()) core_.sessions->end(session, why);
}

void PeerState::end(const Error& why) {
  if (ended_) return;
  ended_ = why;
  core_.peers->retire(*this);
  claims.write_off();
  regions.interrupt(why);
  for (const auto& [id, transfer] : std::map(transfers)) core_.transfers->stop(*transfer, why);
}

void PeerState::disconnect(const Error& why, bool report) {
  if (lost_) return;
  const auto self = shared_from_this();
  lost_ = why;
  has_unfenced_writes_ = std::ranges::any_of(
      transfers, [](const auto& entry) { return entry.second->job.op == Op::write; });
  hold_channels();
  link_.close();
  stop_redialling();
  end(why);
  channels.abort_all(why);
  importer->end(why);
  exporter->end(why);
  for (const auto& lane : lanes_) lane->close(why);
  for (const auto& [id, transfer] : std::map(transfers)) core_.transfers->answered(*transfer, why);
  core_.monitor.when(
      [self] {
        return self->transfers.empty() && self->channels.empty() &&
               std::ranges::all_of(self->lanes_, [](const auto& lane) { return lane->is_down(); });
      },
      [self, why, report] {
        if (report && !self->link_.is_loss_reported())
          self->core_.report_loss({self->introduction().name, self->id(), why});
        self->conclude_conversation();
      });
}

// All that points back to the peer goes, so that it lasts no longer than its handles.
void PeerState::conclude_conversation() {
  const auto self = shared_from_this();
  cached_sessions.clear();
  claims.clear();
  notes = {};
  last_notification = 0;
  regions.set_aside();
  for (const auto& [key, weak] : routings_) {
    if (const auto routing = weak.lock()) routing->forget_lanes();
  }
  lanes_.clear();
  lanes_by_route_.clear();
  hold_channels();
  core_.peers->concluded(self, !closed_);
  if (closed_) finish();
}

}  // namespace railio::detail
