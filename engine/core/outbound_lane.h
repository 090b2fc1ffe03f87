#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "engine/core/lane_queue.h"
#include "engine/core/switchboard.h"

namespace railio::detail {

struct BackendSlot;

/// The active end of one route to a peer, through all its generations. Guarded by the engine's
/// lock.
///
///     down -> opening -> probing -> ready -> closing -> fencing -> down
///
/// `closing` destroys our end and `fencing` waits until the peer has destroyed its own. Only then
/// do the lane's chunks go to others, or fail, because only then can none of them land any more.
class OutboundLane final : public Observer, public std::enable_shared_from_this<OutboundLane> {
 public:
  OutboundLane(Core& core, std::shared_ptr<PeerState> peer, std::uint32_t number,
               std::size_t backend, Route route, const control::BackendOffer& offer);

  std::size_t backend() const { return backend_index_; }
  Route route() const { return route_; }
  control::LaneName name() const { return name_; }
  /// Both ends, as people read them.
  const std::string& rails() const { return rails_; }

  bool is_ready() const { return state_ == State::ready; }
  bool is_down() const { return state_ == State::down; }
  bool is_in_flux() const { return !is_ready() && !is_down(); }
  /// It broke or could not open, and has not been ready since.
  bool has_failed() const { return failed_; }
  bool has_worked() const { return worked_; }
  /// Its backend has said that it will never reach this peer.
  bool is_ruled_out() const { return next_attempt_ == never; }
  /// It is opening, and has taken so long that others should be tried too.
  bool is_overdue() const { return overdue_; }
  /// Why it last went down, or could not open.
  const Error& error() const { return error_; }
  TimePoint next_attempt() const { return next_attempt_; }

  /// Starts opening it, if it is down and its back-off is over.
  void open();
  /// Forgets a failure whose back-off is over.
  void forgive();
  /// For when whatever was wrong may have been mended.
  void end_back_off();
  void close(const Error& why);
  void fail_if_idle();

  /// `lanes` share the transfer; 1 is for a single chunk.
  void enqueue(TransferState& transfer, bool large, std::size_t lanes);
  bool carries(const TransferState& transfer) const { return queue_->carries(transfer); }
  void clear_queue();
  std::size_t chunks_in_flight() const { return queue_->chunks_in_flight(); }
  double backlog() const { return queue_->backlog(); }
  /// DirectLimits::reads, while it is ready.
  std::uint32_t reads() const { return reads_; }

  /// `side` is the lane's own connection, or 0 for the control connection.
  void on(const control::LaneOpened& answer, ConnectionId side);
  void on(const control::LaneClosed& closed);

  void opened(ConnectionId id, control::Party party) override;
  void received(ConnectionId id, control::Message message) override;
  void failed(ConnectionId id, control::Fault fault) override;

 private:
  enum class State : std::uint8_t { down, opening, probing, ready, closing, fencing };
  using LaneResult = Result<std::unique_ptr<Lane>>;

  /// Runs `work` on a helper thread, and gives its lane to `then` if this attempt still stands.
  void attempt(std::function<LaneResult()> work, void (OutboundLane::*then)(std::unique_ptr<Lane>));
  void request(ConnectionId side, Bytes address);
  void offer(std::unique_ptr<Lane> lane);
  void start(std::unique_ptr<Lane> lane);
  void give_up(const Error& error);
  void discard(std::unique_ptr<Lane> lane);
  void become_ready();
  void enter(State state);
  void record_failure();
  void our_end_closed(std::optional<Error> failure);
  void fenced();

  Core& core_;
  const std::shared_ptr<PeerState> peer_;
  const std::size_t backend_index_;
  BackendSlot& backend_;
  const Route route_;
  const control::BackendOffer& offer_;
  const std::string rails_;
  const std::string label_;
  const std::shared_ptr<LaneQueue> queue_;

  State state_ = State::down;
  control::LaneName name_;
  std::uint64_t id_ = 0;
  unsigned worker_ = 0;
  std::uint32_t reads_ = 0;
  Timers::Id timer_;
  Timers::Id overdue_timer_;
  bool overdue_ = false;
  bool failed_ = false;
  bool worked_ = false;
  TimePoint ready_since_ = never;
  Duration back_off_{};
  TimePoint next_attempt_{};
  /// Grows each time that it works right after a stall, which then was none.
  unsigned patience_factor_ = 1;
  bool after_stall_ = false;
  Error error_;
  /// The lane failed, and was not merely told to close.
  bool broke_ = false;
  bool peers_end_closed_ = false;

  // While opening.
  ConnectionId side_ = 0;
  /// Spares helper threads the attempts that ran out of time while they waited for one.
  std::shared_ptr<std::atomic<bool>> abandoned_;
  bool requested_ = false;
  bool awaits_answer_ = false;
  std::unique_ptr<Lane> unconnected_;
};

}  // namespace railio::detail
