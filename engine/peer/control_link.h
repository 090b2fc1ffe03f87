#pragma once

#include "control/retransmit_buffer.h"
#include "engine/peer/control_lanes.h"
#include "railio/events.h"

namespace railio::detail {

/// One end of the conversation with a peer, over whichever control connection carries it now, and
/// its heartbeats. Inbound and outbound peers both build on it.
class ControlLink : public PeerContext, public Observer {
 public:
  /// Tells the application of a lost peer.
  using ReportLoss = std::function<void(PeerLost)>;

  ControlLink(const LaneContext& context, control::Introduction introduction, std::string label)
      : PeerContext(context.runtime, std::move(introduction), std::move(label)),
        context_(context) {}

  void received(ConnectionId id, control::Message message) override;

  /// As PeerStats has it.
  const char* link_state() const {
    if (connection_ == 0 || resuming_) return "reconnecting";
    // At the first, an idle peer has only just been sent a heartbeat.
    return silent_beats_ > 1 ? "silent" : "connected";
  }

  /// Two engines may have a conversation in each direction, and one report stands for both, until
  /// the peer is heard from again.
  void mark_loss_reported() { loss_reported_ = runtime_.now(); }
  bool are_paths_idle() const;

 protected:
  /// Starts a conversation.
  void open_link(ConnectionId connection, bool is_inbound);
  /// Gives up the connection, and starts on another if there is one. The conversation goes on there
  /// once the other end's Resume has come.
  void move_link_to(ConnectionId connection);
  /// Ends the conversation.
  void close_link(const Error& why);
  void close_paths(const Error& why);
  /// Frees a disconnected peer's path state if it is idle. Says whether none is left.
  bool drop_idle_paths();
  bool is_loss_reported() const { return loss_reported_ != never; }
  void send_heartbeat(bool wants_answer);
  bool is_resuming() const { return resuming_; }
  std::shared_ptr<Observer> observer() { return share<Observer>(this); }

  /// Between connections it only keeps the message.
  bool transmit(const control::Message& message) final;
  /// False if this end of a conversation never gets such a message.
  virtual bool dispatch(const control::Message& message) = 0;
  /// For any message, heartbeats too.
  virtual void on_heard() = 0;
  /// For each heartbeat that has gone unanswered, until the timeout.
  virtual void on_silence() {}

  const LaneContext& context_;
  Guarded<ControlLanes> control_lanes_{context_, *this};

 private:
  /// Says whether the message is for the layers above.
  Result<bool> count_received(const control::Message& message);
  void send_framed(const Bytes& framed);
  void schedule_beat();
  void beat();

  /// 0 between connections.
  ConnectionId connection_ = 0;
  control::RetransmitBuffer retransmit_;
  bool resuming_ = false;
  std::pair<ConnectionId, std::uint64_t> last_activity_;
  unsigned silent_beats_ = 0;
  TimePoint loss_reported_ = never;
  TimerId timer_;
};

}  // namespace railio::detail
