#pragma once

#include "engine/runtime/monitor.h"
#include "engine/transport/control_dispatcher.h"
#include "engine/transport/transport.h"

namespace railio::detail {

enum class PeerState : std::uint8_t {
  connected,
  closing,        ///< It takes no new work, and delivers what it has.
  disconnecting,  ///< The control link is given up, and the lanes are closing.
  disconnected,   ///< Nothing of it is left. An outbound peer may connect again.
  closed,         ///< For good.
};

constexpr bool can_enter(PeerState next, PeerState from) {
  using enum PeerState;
  return (from == disconnected && (next == connected || next == closed)) ||
         (from == connected && (next == closing || next == disconnecting)) ||
         (from == closing && next == disconnecting) ||
         (from == disconnecting && next == disconnected);
}

/// A path's state for one conversation with a peer.
class PeerPath {
 public:
  virtual ~PeerPath() = default;

  /// False if the message is not this path's.
  virtual bool handle(const control::Message& message) = 0;
  /// Winds down while the peer still answers.
  virtual void close(const Error& why) = 0;
  /// For the end of the conversation. It sends nothing after this.
  virtual void abort(const Error& why) = 0;
  /// When this comes to hold, the path calls PeerContext::check_progress().
  virtual bool is_idle() const = 0;
};

/// A peer, as its parts see it: who it is, its state, and the way to send to it. The parts are
/// members of the peer, so a pointer that keeps one alive keeps the whole peer.
class PeerContext : public std::enable_shared_from_this<PeerContext> {
 public:
  PeerContext(Runtime& runtime, control::Introduction introduction, std::string label)
      : runtime_(runtime), introduction_(std::move(introduction)), label_(std::move(label)) {}
  virtual ~PeerContext() = default;

  /// Fixed, but for its addresses and the rails of its backends, which the engine's lock guards.
  const control::Introduction& introduction() const { return introduction_; }
  std::uint64_t id() const { return introduction_.incarnation; }
  /// It is this very engine.
  bool is_own() const { return id() == runtime_.incarnation; }
  const std::string& label() const { return label_; }
  /// The position of a backend in the peer's list, or why the two cannot use it.
  Available<std::size_t> offer_of(const Transport& transport) const {
    const auto& offers = introduction_.backends;
    const auto offer = std::ranges::find(offers, transport.name, &control::BackendOffer::name);
    if (offer == offers.end()) return fail(ErrorCode::unsupported, "the peer does not use it");
    if (offer->unavailable.empty()) return static_cast<std::size_t>(offer - offers.begin());
    return fail(ErrorCode::unsupported, "the peer cannot use it ({})", offer->unavailable);
  }

  /// Its side of the backend at that position.
  PeerRails rails_at(std::size_t offer) const {
    return {introduction_.backends[offer].rails, introduction_.backends[offer].description,
            reached_.host, local_host_};
  }

  PeerState state() const { return state_; }
  /// Why the peer takes no more work.
  const std::optional<Error>& ended() const { return *ended_; }
  /// Set once the control link is given up, so that no fence can be had.
  const std::optional<Error>& lost() const { return *lost_; }
  /// Set once the peer drains: the error for new work that none of its leases covers.
  const std::optional<Error>& draining() const { return *draining_; }
  virtual bool needs_lanes() const { return !ended(); }

  bool try_send(const control::Message& message) { return !lost() && transmit(message); }
  /// Loses the peer if the message cannot even be queued.
  void send(const control::Message& message) {
    if (lost() || transmit(message)) return;
    runtime_.defer([self = shared_from_this()] {
      self->lose(make_error(ErrorCode::exhausted, "the control send backlog exceeded {} bytes",
                            control::FramedStream::backlog_bytes));
    });
  }

  virtual void lose(const Error& cause) = 0;
  /// A further connection to an outbound peer, for a lane.
  virtual ConnectionId dial_again(const std::shared_ptr<Observer>& /*observer*/,
                                  const ConnectionEnds& /*ends*/) {
    return 0;
  }
  /// Called when a lane has failed, which the control connection may have done too.
  virtual void check_link() {}
  /// Called by a part that has finished work which a closing peer may be waiting for.
  void check_progress() {
    if (state_ == PeerState::connected || std::exchange(is_advance_queued_, true)) return;
    runtime_.defer([self = shared_from_this()] {
      self->is_advance_queued_ = false;
      self->advance();
    });
  }

  template <class Part>
  std::shared_ptr<Part> share(Part* part) {
    return {shared_from_this(), part};
  }

  /// For the present conversation.
  std::map<Path, std::shared_ptr<PeerPath>> paths;

 protected:
  virtual bool transmit(const control::Message& message) = 0;
  /// Moves a closing or disconnecting peer to its next state, if it is ready.
  virtual void advance() = 0;

  Runtime& runtime_;
  control::Introduction introduction_;
  StateMachine<PeerState> state_{PeerState::disconnected};
  Guarded<std::optional<Error>> ended_;
  Guarded<std::optional<Error>> lost_;
  Guarded<std::optional<Error>> draining_;
  /// For an outbound peer: the address that answered. A name with several must not send lanes to
  /// another host.
  control::Address reached_;
  std::string local_host_;

 private:
  const std::string label_;
  bool is_advance_queued_ = false;
};

}  // namespace railio::detail
