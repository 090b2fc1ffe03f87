#pragma once

#include "engine/transport/peer_context.h"
#include "engine/transport/worker_pool.h"

namespace railio::detail {

/// What it takes to open lanes and run them.
struct LaneContext {
  Runtime& runtime;
  const Transports& transports;
  ControlDispatcher& control;
  WorkerPool& workers;
};

enum class LaneEndState : std::uint8_t {
  idle,       ///< Not started, or waiting for its connection.
  on_helper,  ///< A helper thread is making the lane, or connecting it.
  requested,  ///< The dialler waits for the peer's answer.
  connected,
  running,  ///< A worker has it.
  closing,
};

constexpr bool can_enter(LaneEndState next, LaneEndState from) {
  using enum LaneEndState;
  return (from == idle && (next == on_helper || next == requested)) ||
         (from == on_helper && (next == requested || next == connected)) ||
         (from == requested && next == on_helper) || (from == connected && next == running) ||
         (from != closing && next == closing);
}

/// One end of one generation of a lane, from its set-up until it is destroyed. Transfers and
/// channels, diallers and listeners all open their lanes through it.
///
/// A lane either starts from a connection of its own, on which the request and its answer travel,
/// or has its two ends swap addresses over the control link.
class LaneEnd final : public Observer, public std::enable_shared_from_this<LaneEnd> {
 public:
  /// Makes the request for the peer, from this end's address.
  using Request = std::function<control::Message(Bytes address)>;

  /// `closed` is called exactly once, when the lane is destroyed, and never from within close().
  LaneEnd(const LaneContext& context, const Transport& transport, Route route, bool initiator,
          Task connected, Worker::Closed closed);

  /// Until it is started.
  LaneSpec& spec() { return spec_; }
  // The dialler calls the first of these, and the listener the second.
  void dial(PeerContext& peer, Request request);
  void accept(Bytes address, std::unique_ptr<StreamLane> connection);
  /// The peer's answer, as it came on the control link.
  void answered(const std::optional<Error>& refusal, const Bytes& address);

  /// Once it is connected: the lane, for which its owner makes a driver, and then runs that.
  AnyLane& lane() { return lane_; }
  unsigned worker() const { return worker_.index(); }
  BufferPool& buffers() const { return worker_.buffers(); }
  void run(std::unique_ptr<LaneDriver> driver);
  void wake();
  void close();
  /// Closes a lane that is not running yet. `closed` gets `failure`, unless this end has its own.
  void give_up(Error failure);

  /// For a helper thread, or an engine that has failed.
  void drop_lane() { lane_ = {}, spec_.connection.reset(); }

  bool has_connection_failed() const { return has_connection_failed_; }
  bool has_requested() const { return has_requested_; }
  bool has_run() const { return has_run_; }

 private:
  void opened(ConnectionId id, control::PeerIdentity party) override;
  void received(ConnectionId id, control::Message message) override;
  void failed(ConnectionId id, control::Fault fault) override;

  /// `work` has the lane to itself. `then` follows if all is still well.
  void on_helper(std::function<Status()> work, void (LaneEnd::*then)());
  Status make_lane();
  void send_request();
  void become_connected();
  void close_with(Error failure);
  void destroy();
  void report_closed(std::optional<Error> failure);

  const LaneContext& context_;
  const Transport& transport_;
  LaneSpec spec_;
  const std::uint64_t id_ = spec_.id;
  const RailId rail_ = spec_.route.rail;
  Worker& worker_ = context_.workers[spec_.worker];
  Task connected_;
  Worker::Closed closed_;

  StateMachine<LaneEndState> state_{LaneEndState::idle};
  /// Lets a helper thread skip work that was cancelled while it was queued.
  std::atomic<bool> is_cancelled_ = false;
  std::shared_ptr<PeerContext> peer_;
  Request request_;
  ConnectionId connection_ = 0;
  bool has_requested_ = false;
  bool has_run_ = false;
  bool has_connection_failed_ = false;
  std::optional<Error> failure_;
  AnyLane lane_;
};

}  // namespace railio::detail
