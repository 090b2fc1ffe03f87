#include "engine/channel/channel_state.h"

#include "engine/channel/channel_pilot.h"
#include "engine/channel/channel_table.h"
#include "engine/channel/channels.h"
#include "engine/core/core.h"
#include "engine/core/wire.h"
#include "engine/lanes/lane_header.h"

namespace railio::detail {
namespace {

/// As long as a transfer would wait for a rail by default.
constexpr Duration longest_outage = std::chrono::seconds(60);
/// A link that has lasted this long was sound, even if it moved nothing.
constexpr Duration sound_after = std::chrono::seconds(30);
constexpr Duration longest_set_up = std::chrono::minutes(10);
constexpr unsigned most_ring_patience_factor = 8;

}  // namespace

ChannelState::ChannelState(Core& core, ChannelTable& table, std::uint64_t id, std::string name,
                           Geometry geometry)
    : core_(core),
      table_(table),
      id_(id),
      name_(std::move(name)),
      peer_name_(table.peer().name),
      peer_id_(table.peer().incarnation),
      label_(fmt::format("channel '{}' with peer '{}'", name_, peer_name_)),
      geometry_(geometry) {}

ChannelState::~ChannelState() = default;

void ChannelState::send(const control::Message& message) { table_.send(message); }

void ChannelState::act_on(const Aftermath& after) {
  if (after.ring_bell && is_shared()) shared_bell_();
  if (is_shared() && !after.wake_callers && after.fault == nullptr) return;
  // Letting go of the lock has waiting callers look again.
  core_.unless_defunct([&] {
    const auto lock = core_.enter();
    if (!lock) return;
    if (after.fault != nullptr) abort(protocol_error(after.fault).value());
    if (after.ring_bell && link_) link_->wake();
  });
}

void ChannelState::dial(PeerState& peer, Seconds timeout) {
  pilot_ = std::make_unique<ChannelPilot>(core_, peer, *this);
  timer_ = core_.timers.at(later(core_.now(), timeout), [this, timeout] {
    abort(make_error(ErrorCode::deadline, "it did not open in {} s: {}", timeout.count(),
                     pilot_->explain()));
  });
  send(control::OpenChannel{id_, name_, geometry_.ring_bytes, geometry_.max_message,
                            to_microseconds(timeout)});
}

void ChannelState::answer(std::shared_ptr<ListenerState> listener, Seconds timeout) {
  // It holds a place in the backlog meanwhile. The dialler's own timeout should come first.
  timeout = std::min<Seconds>(timeout, longest_set_up) + *core_.options.connect_timeout;
  timer_ = core_.timers.at(later(core_.now(), timeout), [this, timeout] {
    abort(make_error(ErrorCode::deadline, "it did not open in {} s", timeout.count()));
  });
  listener_ = std::move(listener);
  ++listener_->opening;
  control::ChannelOpened answer{id_, geometry_.ring_bytes, geometry_.max_message, {}};
  for (const BackendSlot& slot : core_.backends) {
    answer.costs.push_back(to_bytes(core_.placement.locality().costs({}, slot.rails)));
  }
  send(answer);
}

void ChannelState::on(const control::ChannelOpened& answer) {
  if (ended_) return;
  const Geometry granted{answer.ring_bytes, answer.max_message};
  if (!pilot_ || pilot_->has_started() || !granted.check() ||
      granted.ring_bytes > geometry_.ring_bytes || granted.max_message > geometry_.max_message) {
    return abort(protocol_error("it granted an impossible geometry, or out of turn").value());
  }
  geometry_ = granted;
  pilot_->start(answer.costs);
}

void ChannelState::steer() {
  if (pilot_ && !ended_ && !is_shared()) pilot_->steer();
}

Result<ChannelLink::Plan> ChannelState::check(const control::OpenLink& request,
                                              ConnectionId side) const {
  const auto slot = std::ranges::find(core_.backends, request.backend, &BackendSlot::name);
  if (pilot_ || is_shared() || slot == core_.backends.end() || !slot->backend ||
      request.listener_rail >= slot->rails.size() || slot->needs_connection != (side != 0) ||
      (request.shared && (!slot->shares_memory || is_open()))) {
    return protocol_error("its request for a lane is malformed");
  }
  return ChannelLink::Plan{request.generation,
                           static_cast<std::size_t>(slot - core_.backends.begin()),
                           {request.listener_rail, request.dialler_rail, 0},
                           request.shared};
}

void ChannelState::on(const control::OpenLink& request, ConnectionId side) {
  const auto plan = check(request, side);
  if (!plan) abort(plan.error());
  // A lane's own connection can come after word that it has been given up.
  if (ended_ || request.generation <= newest_generation_) return core_.switchboard.close(side);
  newest_generation_ = request.generation;
  requested_link_ = {*plan, request.address, nullptr};
  if (side != 0) {
    core_.switchboard.send(side, control::LinkOpened{id_, request.generation, {}});
    requested_link_->connection = as_lane(core_.switchboard.detach(side));
    if (!requested_link_->connection) requested_link_.reset();
  }
  link_ ? link_->close(std::nullopt) : open_requested_link();
}

void ChannelState::open_requested_link() {
  if (auto request = std::exchange(requested_link_, std::nullopt)) {
    make_link(request->plan).answer(std::move(request->address), std::move(request->connection));
  }
}

ChannelLink& ChannelState::make_link(ChannelLink::Plan plan) {
  link_ = std::make_shared<ChannelLink>(core_, shared_from_this(), plan, pilot_ != nullptr);
  return *link_;
}

ChannelLink* ChannelState::link_of(std::uint32_t generation) const {
  return link_ && link_->plan().generation == generation ? link_.get() : nullptr;
}

void ChannelState::on(const control::LinkOpened& answer) {
  if (ChannelLink* link = link_of(answer.generation)) link->on(answer, 0);
}

void ChannelState::on(const control::RingToken& token) {
  if (ChannelLink* link = link_of(token.generation)) link->on(token);
}

void ChannelState::on(const control::LinkClosed& closed) {
  if (is_shared()) {
    return abort(about("the peer's end of the shared memory has failed",
                       error_of(closed.verdict).value_or(Error{ErrorCode::device, "no reason"})));
  }
  if (closed.generation >= newest_generation_) requested_link_.reset();
  newest_generation_ = std::max(newest_generation_, closed.generation);
  if (ChannelLink* link = link_of(closed.generation)) link->on(closed);
}

Result<RingPair> ChannelState::own_rings() {
  if (rings_.memory) return rings_;
  return RingPair::allocate(geometry_).map(
      [this](RingPair made) { return rings_ = std::move(made); });
}

void ChannelState::link_started(const RingPair& rings, std::function<void()> bell) {
  core_.timers.cancel(timer_);
  backend_ = link_->plan().backend;
  link_started_ = core_.now();
  if (pilot_) pilot_->link_started();
  if (is_open()) {
    ++core_.counters.channel_moves;
    return;
  }
  rings_ = rings;
  shared_bell_ = std::move(bell);
  outbox_.emplace(rings_);
  inbox_.emplace(rings_);
  opening.finish();
  core_.channels->opened(shared_from_this(), std::exchange(listener_, nullptr));
  if (const auto end = std::exchange(peers_end_, std::nullopt)) on(*end);
}

void ChannelState::link_closed() {
  const ChannelPtr self = shared_from_this();
  const std::shared_ptr<ChannelLink> link = std::exchange(link_, nullptr);
  if (ended_) return conclude();
  if (link->report().breach) return abort(link->failure().value());
  if (is_open()) await_link(*link);
  // Shared memory fails only when the peer lets go of it, and the control link will say why.
  if (ended_ || is_shared()) return;
  if (!link->was_closed_by_peer()) {
    send(control::LinkClosed{id_, link->plan().generation, to_verdict(link->failure())});
  }
  pilot_ ? pilot_->link_closed(*link) : open_requested_link();
}

void ChannelState::await_link(const ChannelLink& last) {
  const TimePoint now = core_.now();
  const bool lasted = last.has_run() && now - link_started_ >= sound_after;
  if (lasted || last.report().moved_bytes) troubled_since_ = never;
  if (lasted) patience_factor_ = 1;
  if (last.report().stalled) {
    patience_factor_ = std::min(2 * patience_factor_, most_ring_patience_factor);
  }
  // The time in which it was quiet and well is no outage.
  if (last.has_run() && !last.report().stalled && troubled_since_ != never)
    troubled_since_ += now - link_started_;
  troubled_since_ = std::min(troubled_since_, now);
  const Error outage = make_error(
      ErrorCode::device, "no lane has carried it for {} s; the last: {}",
      Seconds(longest_outage).count(), last.failure() ? last.failure()->message : "closed");
  core_.timers.cancel(timer_);
  timer_ = core_.timers.at(troubled_since_ + longest_outage, [this, outage] { abort(outage); });
}

void ChannelState::counts_moved() {
  inbox_->refresh_fd();
  outbox_->refresh_fd();
  end_if_drained();
}

void ChannelState::close_send() {
  const std::uint64_t end = outbox_->stop(about(label_, {ErrorCode::closed, "sending is closed"}));
  if (ended_ || std::exchange(sending_ended_, true)) return;
  send(control::EndChannel{id_, end, false, 0});
}

std::uint64_t ChannelState::undelivered_bytes() const {
  if (!is_open() || is_shared()) return 0;
  auto& counts = *rings_.outbound.counts;
  const std::uint64_t sent = counts.committed.get();
  return sent - std::min(sent, std::max(delivered_, counts.released.get()));
}

void ChannelState::close_in_time(const Error& why) {
  close(why);
  if (ended_ || close_timer_ != Timers::Id()) return;
  // With nothing to deliver, it only waits for the peer's answer.
  const Seconds time =
      undelivered_bytes() > 0 ? *core_.options.linger : *core_.options.fence_timeout;
  close_timer_ = core_.timers.at(later(core_.now(), time), [this] {
    if (is_shared()) return end(about(label_, {ErrorCode::closed, "it is closed"}), std::nullopt);
    abort({ErrorCode::closed, "it was closed before all that was sent had arrived"});
  });
}

void ChannelState::close(const Error& why) {
  const ChannelPtr self = shared_from_this();
  if (!is_open()) return abort(why);
  if (std::exchange(closed_, true)) return;
  sending_ended_ = true;
  const std::uint64_t end = outbox_->stop(about(label_, why));
  outbox_->close_fd();
  inbox_->close(about(label_, why));
  core_.channels->closed(self);
  if (ended_) return;
  send(control::EndChannel{id_, end, true, arrived()});
  end_if_drained();
}

void ChannelState::on(const control::EndChannel& end) {
  if (ended_) return;
  const std::uint64_t released = is_open() ? rings_.inbound.counts->released.get() : 0;
  if (end.end > released + geometry_.capacity() || (peers_end_ && peers_end_->end != end.end)) {
    return abort(protocol_error("its messages end at an impossible offset").value());
  }
  peers_end_ = end;
  if (!is_open()) return;
  // First, so that whoever reads the end finds sending closed too.
  if (end.closes) outbox_->stop(about(label_, {ErrorCode::closed, "the peer has closed it"}));
  inbox_->end_at(end.end);
  end_if_drained();
}

void ChannelState::end_if_drained() {
  if (ended_ || !peers_end_ || !peers_end_->closes || (!closed_ && arrived() < peers_end_->end)) {
    return;
  }
  send(control::ChannelClosed{id_, {}, arrived()});
  end_well(peers_end_->arrived);
}

void ChannelState::on(const control::ChannelClosed& closed) {
  const std::optional<Error> error = error_of(closed.verdict);
  delivered_ = closed.arrived;
  if (!error && closed_) return end_well(closed.arrived);
  const Error why =
      about(label_, about("the peer", error.value_or(Error{ErrorCode::closed, "closed"})));
  end(why, why);
}

void ChannelState::end_well(std::uint64_t peer_arrived) {
  delivered_ = peer_arrived;
  const Error why = about(label_, {ErrorCode::closed, "the peer has closed it"});
  if (outbox_->stop(why) <= peer_arrived) return end(why, std::nullopt);
  end(why, Error{why.code, why.message + " before all that was sent had arrived"});
}

void ChannelState::abort(const Error& why) {
  if (ended_) return;
  send(control::ChannelClosed{id_, to_verdict(why), arrived()});
  end(about(label_, why), about(label_, why));
}

void ChannelState::end(const Error& why, std::optional<Error> failure) {
  if (ended_) return;
  ended_ = why;
  failure_ = std::move(failure);
  core_.timers.cancel(timer_);
  core_.timers.cancel(close_timer_);
  requested_link_.reset();
  if (is_open()) outbox_->stop(why);
  // Its sender may have dropped the handle, or be closing the whole engine.
  if (const std::uint64_t bytes = undelivered_bytes(); failure_ && bytes > 0) {
    ++core_.counters.channels_cut_short;
    core_.log(LogLevel::warning, "{}; up to {} bytes that were sent may not have arrived",
              failure_->message, bytes);
  }
  if (link_) return link_->close(std::nullopt);
  // Not at once: the caller may be its pilot, or be walking the table.
  core_.monitor.soon([self = shared_from_this()] { self->conclude(); });
}

void ChannelState::conclude() {
  pilot_.reset();
  if (const auto listener = std::exchange(listener_, nullptr)) --listener->opening;
  if (is_open()) inbox_->fail(*ended_);
  opening.finish(ended_);
  finish(failure_);
  table_.forget(id_);
}

}  // namespace railio::detail
