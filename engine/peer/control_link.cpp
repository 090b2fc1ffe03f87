#include "engine/peer/control_link.h"

#include "engine/transport/data_path.h"

namespace railio::detail {
namespace {

/// `peer_timeout` is this many beats.
constexpr unsigned beats_in_timeout = 5;

}  // namespace

void ControlLink::open_link(ConnectionId connection, bool is_inbound) {
  state_.enter(PeerState::connected);
  *ended_ = *lost_ = std::nullopt;
  connection_ = connection;
  resuming_ = false;
  silent_beats_ = 0;
  loss_reported_ = never;
  context_.control.hand_over(connection, observer());
  schedule_beat();
  paths.clear();
  for (const Transport& transport : context_.transports) {
    for (DataPath* path : transport.paths) {
      if (auto state = path->attach(*this, is_inbound)) paths.emplace(path->id(), std::move(state));
    }
  }
}

bool ControlLink::transmit(const control::Message& message) {
  const Bytes* framed = retransmit_.add(message);
  if (framed != nullptr && !resuming_) send_framed(*framed);
  return framed != nullptr;
}

void ControlLink::send_framed(const Bytes& framed) {
  context_.control.post(
      [id = connection_, framed](control::Plane& plane) { plane.send_framed(id, framed); });
}

void ControlLink::send_heartbeat(bool wants_answer) {
  context_.control.send(connection_, control::Heartbeat{retransmit_.tell_received(), wants_answer});
}

void ControlLink::received(ConnectionId /*id*/, control::Message message) {
  const Result<bool> is_for_above = count_received(message);
  if (!is_for_above) return lose(is_for_above.error());
  on_heard();
  const auto handles = [&](const auto& path) { return path.second->handle(message); };
  if (*is_for_above && !dispatch(message) && std::ranges::none_of(paths, handles)) {
    const int type = std::visit([](const auto& body) -> int { return body.type; }, message);
    lose(protocol_error("it sent a message of type {}, which its end never sends", type).value());
  }
  check_progress();
}

Result<bool> ControlLink::count_received(const control::Message& message) {
  const auto* heartbeat = std::get_if<control::Heartbeat>(&message);
  const auto* resume = std::get_if<control::Resume>(&message);
  if (std::holds_alternative<control::Refusal>(message)) return true;
  // Early messages may have been in flight when the peer died, so they prove nothing.
  if (is_loss_reported() && runtime_.now() > later(loss_reported_, *runtime_.options.fence_timeout))
    loss_reported_ = never;
  if (resuming_ != (resume != nullptr))
    return protocol_error(resuming_ ? "a new connection did not start with Resume"
                                    : "it sent Resume on an established connection");
  if (heartbeat == nullptr && resume == nullptr) {
    if (retransmit_.count(message)) send_heartbeat(false);
    return true;
  }
  const std::uint64_t count = resume != nullptr ? resume->received : heartbeat->received;
  if (!retransmit_.acknowledge(count))
    return protocol_error("its count of our messages is wrong: {}", count);
  if (std::exchange(resuming_, false)) {
    for (const Bytes& framed : retransmit_.unacknowledged()) send_framed(framed);
  } else if (heartbeat->wants_answer) {
    send_heartbeat(false);
  }
  return false;
}

void ControlLink::move_link_to(ConnectionId connection) {
  // First, so that nothing more arrives on the old one after we have stated our count.
  context_.control.close(std::exchange(connection_, connection));
  resuming_ = true;
  context_.control.send(connection_, control::Resume{retransmit_.tell_received()});
}

void ControlLink::close_link(const Error& why) {
  state_.enter(PeerState::disconnecting);
  *lost_ = why;
  runtime_.timers.cancel(timer_);
  context_.control.close(std::exchange(connection_, 0));
  control_lanes_->close_all();
  retransmit_ = {};
  for (const auto& [id, path] : paths) path->abort(why);
  check_progress();
}

void ControlLink::close_paths(const Error& why) {
  for (const auto& [id, path] : paths) path->close(why);
}

bool ControlLink::are_paths_idle() const {
  return std::ranges::all_of(paths, [](const auto& path) { return path.second->is_idle(); });
}

// The paths hold the peer, which should last no longer than its handles.
bool ControlLink::drop_idle_paths() {
  if (are_paths_idle()) paths.clear();
  return paths.empty();
}

// Beats are counted, and not time, so that a pause of our own is not held against the peer.
void ControlLink::schedule_beat() {
  timer_ =
      runtime_.timers.add(*runtime_.options.peer_timeout / beats_in_timeout, [this] { beat(); });
}

void ControlLink::beat() {
  schedule_beat();
  // Bytes, and not messages, so that a long one on a slow link is no silence.
  const std::pair activity(connection_, context_.control.plane().activity_count(connection_));
  const bool heard = std::exchange(last_activity_, activity) != activity && connection_ != 0;
  silent_beats_ = heard ? 0 : silent_beats_ + 1;
  if (silent_beats_ == 0) return;
  if (!resuming_) send_heartbeat(true);
  if (silent_beats_ + 1 < beats_in_timeout) return silent_beats_ > 1 ? on_silence() : void();
  lose(make_error(ErrorCode::peer_lost,
                  "it answered no heartbeat in {} s; check the host and the network, or raise "
                  "peer_timeout if it pauses that long",
                  runtime_.options.peer_timeout->count()));
}

}  // namespace railio::detail
