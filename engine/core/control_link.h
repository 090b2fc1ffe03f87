#pragma once

#include <functional>

#include "control/transcript.h"
#include "engine/core/switchboard.h"
#include "engine/runtime/timers.h"

namespace railio::detail {

/// One end of the conversation with a peer, over whichever control connection carries it now, and
/// its heartbeats. Guarded by the engine's lock.
class ControlLink {
 public:
  /// `peer_timeout` is this many beats.
  static constexpr unsigned beats_in_timeout = 5;

  /// `silent` is called at each beat that has heard nothing, with the count of such beats in a row.
  ControlLink(Core& core, std::function<void(unsigned)> silent)
      : core_(core), silent_(std::move(silent)) {}

  /// Starts a conversation.
  void open(ConnectionId connection);

  /// 0 between connections.
  ConnectionId connection() const { return connection_; }
  /// As PeerStats has it.
  const char* state() const {
    if (connection_ == 0 || resuming_) return "reconnecting";
    // At the first, an idle peer has only just been asked for a sign.
    return silent_beats_ > 1 ? "silent" : "connected";
  }
  /// Between connections it only keeps the message. False if it cannot even do that.
  [[nodiscard]] bool send(const control::Message& message);
  /// For each message that arrives. Says whether it is for the link's owner.
  Result<bool> receive(const control::Message& message);

  /// Gives up the connection, and starts on another if there is one. The conversation goes on there
  /// once the other end's Resume has come.
  void move_to(ConnectionId connection);
  /// Ends the conversation. It must be called before the link is destroyed.
  void close();

  static bool is_timeout(unsigned silent_beats) { return silent_beats + 1 >= beats_in_timeout; }
  Error timeout_error() const;

  /// Two engines may have a conversation in each direction, and one report stands for both, until
  /// the peer is heard from again.
  void note_reported_loss();
  bool is_loss_reported() const { return loss_reported_ != never; }

 private:
  void beat();
  void await_beat();

  Core& core_;
  ConnectionId connection_ = 0;
  const std::function<void(unsigned)> silent_;
  control::Transcript transcript_;
  bool resuming_ = false;
  std::pair<ConnectionId, std::uint64_t> last_signs_;
  unsigned silent_beats_ = 0;
  TimePoint loss_reported_ = never;
  Timers::Id timer_;
};

}  // namespace railio::detail
