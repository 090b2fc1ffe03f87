#include "engine/core/control_link.h"

#include "engine/core/core.h"
#include "engine/lanes/lane_header.h"

namespace railio::detail {

void ControlLink::open(ConnectionId connection) {
  connection_ = connection;
  resuming_ = false;
  silent_beats_ = 0;
  loss_reported_ = never;
  await_beat();
}

void ControlLink::note_reported_loss() { loss_reported_ = core_.now(); }

bool ControlLink::send(const control::Message& message) {
  const Bytes* framed = transcript_.add(message);
  if (framed != nullptr && !resuming_) core_.switchboard.send_framed(connection_, *framed);
  return framed != nullptr;
}

Result<bool> ControlLink::receive(const control::Message& message) {
  const auto* heartbeat = std::get_if<control::Heartbeat>(&message);
  const auto* resume = std::get_if<control::Resume>(&message);
  if (std::holds_alternative<control::Refusal>(message)) return true;
  // What comes at first may have been on its way when the peer died.
  if (is_loss_reported() && core_.now() > later(loss_reported_, *core_.options.fence_timeout)) {
    loss_reported_ = never;
  }
  if (resuming_ != (resume != nullptr)) return protocol_error("it resumed out of turn");
  if (heartbeat == nullptr && resume == nullptr) {
    if (transcript_.count(message)) {
      core_.switchboard.send(connection_, control::Heartbeat{transcript_.tell_received(), false});
    }
    return true;
  }
  if (!transcript_.acknowledge(resume != nullptr ? resume->received : heartbeat->received)) {
    return protocol_error("its count of our messages is wrong");
  }
  if (std::exchange(resuming_, false)) {
    for (const Bytes& framed : transcript_.unacknowledged())
      core_.switchboard.send_framed(connection_, framed);
  } else if (heartbeat->wants_answer) {
    core_.switchboard.send(connection_, control::Heartbeat{transcript_.tell_received(), false});
  }
  return false;
}

void ControlLink::move_to(ConnectionId connection) {
  // First, so that nothing more arrives on the old one after we have stated our count.
  core_.switchboard.close(std::exchange(connection_, connection));
  resuming_ = true;
  core_.switchboard.send(connection_, control::Resume{transcript_.tell_received()});
}

void ControlLink::close() {
  core_.timers.cancel(timer_);
  core_.switchboard.close(std::exchange(connection_, 0));
  transcript_ = {};
}

// Beats are counted, and not time, so that a pause of our own is not held against the peer.
void ControlLink::await_beat() {
  timer_ = core_.timers.at(later(core_.now(), *core_.options.peer_timeout / beats_in_timeout),
                           [this] { beat(); });
}

void ControlLink::beat() {
  await_beat();
  // Bytes, and not messages, so that a long one on a slow link is no silence.
  const std::pair signs(connection_, core_.switchboard.plane().signs_of_life(connection_));
  const bool heard = std::exchange(last_signs_, signs) != signs && connection_ != 0;
  silent_beats_ = heard ? 0 : silent_beats_ + 1;
  if (silent_beats_ == 0) return;
  if (!resuming_)
    core_.switchboard.send(connection_, control::Heartbeat{transcript_.tell_received(), true});
  silent_(silent_beats_);
}

Error ControlLink::timeout_error() const {
  return make_error(ErrorCode::peer_lost,
                    "it answered no heartbeat in {} s; check the host and the network, or raise "
                    "peer_timeout if it pauses that long",
                    core_.options.peer_timeout->count());
}

}  // namespace railio::detail
