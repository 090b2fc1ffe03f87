#include "engine/channel/channel_state.h"

#include "engine/channel/channel_table.h"
#include "engine/channel/lane_selector.h"
#include "engine/transport/wire.h"

namespace railio::detail {
namespace {

/// As long as a transfer would wait for a rail by default.
constexpr Duration longest_outage = std::chrono::seconds(60);
/// A link that has lasted this long counts as stable, even if it moved nothing.
constexpr Duration stable_after = std::chrono::seconds(30);
constexpr Duration longest_set_up = std::chrono::minutes(10);
constexpr unsigned max_ring_stall_factor = 8;

}  // namespace

ChannelState::ChannelState(ChannelTable& table, std::uint64_t id, std::string name,
                           Geometry geometry)
    : runtime_(table.context.runtime),
      channels_(table.channels),
      table_(table),
      id_(id),
      name_(std::move(name)),
      peer_name_(table.peer.introduction().name),
      peer_id_(table.peer.id()),
      label_(fmt::format("channel '{}' with peer '{}'", name_, peer_name_)),
      geometry_(geometry) {}

ChannelState::~ChannelState() = default;

void ChannelState::send(const control::Message& message) { table_.peer.send(message); }

void ChannelState::run_actions(const PostUnlockActions& after) {
  if (after.wake_other_end && is_shared()) wake_peer_();
  if (is_shared() && !after.wake_callers && after.fault == nullptr) return;
  runtime_.without_throwing([&] {
    runtime_.enter([&] {
      if (after.fault != nullptr) abort(protocol_error(after.fault).value());
      if (after.wake_other_end && link_) link_->wake();
      callers.notify();
    });
  });
}

void ChannelState::dial(Router& router, Seconds timeout) {
  selector_ = std::make_unique<LaneSelector>(router, *this);
  timer_ = runtime_.timers.add(timeout, [this, timeout] {
    abort(make_error(ErrorCode::deadline, "it did not open in {} s: {}", timeout.count(),
                     selector_->explain()));
  });
  send(control::OpenChannel{id_, name_, geometry_.ring_bytes, geometry_.max_message,
                            to_microseconds(timeout)});
}

void ChannelState::answer(std::shared_ptr<ListenerState> listener, Seconds timeout) {
  // An opening channel holds a place in the backlog. The dialler's own timeout should come first.
  timeout = std::min<Seconds>(timeout, longest_set_up) + *runtime_.options.connect_timeout;
  timer_ = runtime_.timers.add(timeout, [this, timeout] {
    abort(make_error(ErrorCode::deadline, "it did not open in {} s", timeout.count()));
  });
  listener_ = std::move(listener);
  ++listener_->opening;
  send(control::ChannelOpened{id_, geometry_.ring_bytes, geometry_.max_message});
}

void ChannelState::on(const control::ChannelOpened& answer) {
  if (ended_) return;
  const Geometry granted{answer.ring_bytes, answer.max_message};
  if (!selector_ || selector_->has_started() || !granted.check() ||
      granted.ring_bytes > geometry_.ring_bytes || granted.max_message > geometry_.max_message) {
    return abort(
        protocol_error(
            "it granted an impossible geometry, or out of turn: ring_bytes {}, max_message {}",
            answer.ring_bytes, answer.max_message)
            .value());
  }
  geometry_ = granted;
  selector_->start();
}

void ChannelState::select_lane() {
  if (selector_ && !ended_ && !is_shared()) selector_->select_lane();
}

void ChannelState::rails_changed() {
  if (selector_ && selector_->has_started() && !ended_ && !is_shared()) selector_->start();
}

Result<ChannelLink::Spec> ChannelState::check(const control::OpenLink& request,
                                              ConnectionId connection) const {
  const auto transport = check_lane_request(table_.context.transports, request.backend,
                                            request.listener_rail, connection != 0);
  if (!transport) return protocol_error(transport.error().message);
  if (selector_ || is_shared() || (request.shared && (!(*transport)->shares_memory || is_open())))
    return protocol_error("OpenLink does not fit the channel: shared is {}", request.shared);
  return ChannelLink::Spec{request.generation,
                           *transport,
                           {request.listener_rail, request.dialler_rail, 0},
                           request.shared};
}

void ChannelState::on(const control::OpenLink& request, ConnectionId connection) {
  const auto spec = check(request, connection);
  if (!spec) abort(spec.error());
  // A lane's own connection can arrive after the LinkClosed that abandons it.
  if (ended_ || request.generation <= newest_generation_)
    return table_.context.control.close(connection);
  newest_generation_ = request.generation;
  requested_link_ = {*spec, request.address, nullptr};
  if (connection != 0) {
    table_.context.control.plane().send(connection,
                                        control::LinkOpened{id_, request.generation, {}});
    requested_link_->connection = table_.context.control.detach(connection);
    if (!requested_link_->connection) requested_link_.reset();
  }
  link_ ? link_->close(std::nullopt) : open_requested_link();
}

void ChannelState::open_requested_link() {
  if (auto request = std::exchange(requested_link_, std::nullopt))
    make_link(request->spec).accept(std::move(request->address), std::move(request->connection));
}

ChannelLink& ChannelState::make_link(ChannelLink::Spec spec) {
  link_ =
      std::make_shared<ChannelLink>(table_.context, shared_from_this(), spec, selector_ != nullptr);
  return *link_;
}

ChannelLink* ChannelState::link_of(std::uint32_t generation) const {
  return link_ && link_->spec().generation == generation ? link_.get() : nullptr;
}

void ChannelState::on(const control::LinkClosed& closed) {
  if (is_shared()) {
    return abort(about("the peer's end of the shared memory has failed",
                       error_of(closed.status).value_or(Error{ErrorCode::device, "no reason"})));
  }
  if (closed.generation >= newest_generation_) requested_link_.reset();
  newest_generation_ = std::max(newest_generation_, closed.generation);
  if (ChannelLink* link = link_of(closed.generation)) link->on(closed);
}

Result<RingPair> ChannelState::own_rings() {
  if (rings_.memory) return rings_;
  return RingPair::allocate(geometry_).map([this](const RingPair& made) { return rings_ = made; });
}

void ChannelState::link_started(const RingPair& rings, std::function<void()> wake_peer) {
  runtime_.timers.cancel(timer_);
  transport_ = link_->spec().transport;
  link_started_ = runtime_.now();
  if (selector_) selector_->link_started();
  if (is_open()) {
    ++runtime_.counters->channel_moves;
    return;
  }
  rings_ = rings;
  wake_peer_ = std::move(wake_peer);
  outbox_.emplace(rings_);
  inbox_.emplace(rings_);
  opening.finish();
  channels_.opened(shared_from_this(), std::exchange(listener_, nullptr));
  if (const auto end = std::exchange(peers_end_, std::nullopt)) on(*end);
}

void ChannelState::link_closed() {
  const ChannelPtr self = shared_from_this();
  const std::shared_ptr<ChannelLink> link = std::exchange(link_, nullptr);
  if (ended_) return finalize();
  if (link->report().protocol_error) return abort(link->failure().value());
  if (is_open()) await_link(*link);
  // Shared memory fails only when the peer lets go of it, and the control link will say why.
  if (ended_ || is_shared()) return;
  if (!link->was_closed_by_peer())
    send(control::LinkClosed{id_, link->spec().generation, to_wire(link->failure())});
  selector_ ? selector_->link_closed(*link) : open_requested_link();
}

void ChannelState::await_link(const ChannelLink& last) {
  const TimePoint now = runtime_.now();
  const bool lasted = last.has_run() && now - link_started_ >= stable_after;
  if (lasted || last.report().moved_bytes) failing_since_ = never;
  if (lasted) stall_factor_ = 1;
  if (last.report().stalled) stall_factor_ = std::min(2 * stall_factor_, max_ring_stall_factor);
  // Time in which the link was idle and healthy does not count towards the outage.
  if (last.has_run() && !last.report().stalled && failing_since_ != never)
    failing_since_ += now - link_started_;
  failing_since_ = std::min(failing_since_, now);
  const Error outage = make_error(
      ErrorCode::device, "no lane has carried it for {} s; the last: {}",
      Seconds(longest_outage).count(), last.failure() ? last.failure()->message : "closed");
  runtime_.timers.set(timer_, failing_since_ + longest_outage, [this, outage] { abort(outage); });
}

void ChannelState::counts_moved() {
  inbox_->refresh_fd();
  outbox_->refresh_fd();
  callers.notify();
  end_if_drained();
}

void ChannelState::close_send() {
  const std::uint64_t end = outbox_->stop(about(label_, {ErrorCode::closed, "sending is closed"}));
  callers.notify();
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
  if (ended_ || close_timer_ != TimerId()) return;
  // With nothing to deliver, it only waits for the peer's answer.
  const Seconds time =
      undelivered_bytes() > 0 ? *runtime_.options.linger : *runtime_.options.fence_timeout;
  close_timer_ = runtime_.timers.add(time, [this] {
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
  callers.notify();
  channels_.closed(self);
  if (ended_) return;
  send(control::EndChannel{id_, end, true, arrived()});
  end_if_drained();
}

void ChannelState::on(const control::EndChannel& end) {
  if (ended_) return;
  const std::uint64_t released = is_open() ? rings_.inbound.counts->released.get() : 0;
  if (end.end > released + geometry_.capacity() || (peers_end_ && peers_end_->end != end.end))
    return abort(protocol_error("EndChannel.end is an impossible offset: {}", end.end).value());
  peers_end_ = end;
  if (!is_open()) return;
  // First, so that whoever reads the end finds sending closed too.
  if (end.closes) outbox_->stop(about(label_, {ErrorCode::closed, "the peer has closed it"}));
  inbox_->end_at(end.end);
  callers.notify();
  end_if_drained();
}

void ChannelState::end_if_drained() {
  if (ended_ || !peers_end_ || !peers_end_->closes || (!closed_ && arrived() < peers_end_->end))
    return;
  send(control::ChannelClosed{id_, {}, arrived()});
  end_cleanly(peers_end_->arrived);
}

void ChannelState::on(const control::ChannelClosed& closed) {
  const std::optional<Error> error = error_of(closed.status);
  delivered_ = closed.arrived;
  if (!error && closed_) return end_cleanly(closed.arrived);
  const Error why =
      about(label_, about("the peer", error.value_or(Error{ErrorCode::closed, "closed"})));
  end(why, why);
}

void ChannelState::end_cleanly(std::uint64_t peer_arrived) {
  delivered_ = peer_arrived;
  const Error why = about(label_, {ErrorCode::closed, "the peer has closed it"});
  if (outbox_->stop(why) <= peer_arrived) return end(why, std::nullopt);
  end(why, Error{why.code, why.message + " before all that was sent had arrived"});
}

void ChannelState::abort(const Error& why) {
  if (ended_) return;
  send(control::ChannelClosed{id_, to_wire(why), arrived()});
  end(about(label_, why), about(label_, why));
}

void ChannelState::end(const Error& why, std::optional<Error> failure) {
  if (ended_) return;
  ended_ = why;
  failure_ = std::move(failure);
  runtime_.timers.cancel(timer_);
  runtime_.timers.cancel(close_timer_);
  requested_link_.reset();
  if (is_open()) outbox_->stop(why);
  callers.notify();
  // Logged, since the sender may have dropped the handle, or be closing the whole engine.
  if (const std::uint64_t bytes = undelivered_bytes(); failure_ && bytes > 0) {
    ++runtime_.counters->channels_cut_short;
    runtime_.log(LogLevel::warning, "{}; up to {} bytes that were sent may not have arrived",
                 failure_->message, bytes);
  }
  if (link_) return link_->close(std::nullopt);
  // Deferred, since the caller may be the channel's selector, or be walking the table.
  runtime_.defer([self = shared_from_this()] { self->finalize(); });
}

void ChannelState::finalize() {
  selector_.reset();
  if (const auto listener = std::exchange(listener_, nullptr)) --listener->opening;
  if (is_open()) inbox_->fail(*ended_);
  callers.notify();
  opening.finish(ended_);
  finish(failure_);
  table_.forget(id_);
}

}  // namespace railio::detail
