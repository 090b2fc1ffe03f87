#pragma once

#include <memory>
#include <optional>

#include "engine/core/lane_queue.h"
#include "engine/core/switchboard.h"

namespace railio::detail {

struct BackendSlot;

/// The active end of one route to a peer, through all its generations. Guarded by the engine's
/// lock.
///
///     down -> opening -> ready -> closing -> fencing -> down
///
/// `closing` destroys our end and `fencing` waits until the peer has destroyed its own. Only then
/// do the lane's chunks fail, because only then can none of them land any more.
class OutboundLane final : public Observer, public std::enable_shared_from_this<OutboundLane> {
 public:
  OutboundLane(Core& core, std::shared_ptr<PeerState> peer, std::uint32_t number,
               std::size_t backend, Route route);

  std::size_t backend() const { return backend_index_; }
  Route route() const { return route_; }
  control::LaneName name() const { return name_; }
  const std::string& rail() const;

  bool is_ready() const { return state_ == State::ready; }
  bool is_down() const { return state_ == State::down; }
  /// Why it last went down, or could not open.
  const Error& error() const { return error_; }

  /// Starts opening it, now or once it is down, unless the last attempt has only just failed.
  void open();
  void close(const Error& why);

  /// For a lane that is ready. `lanes` share the transfer; 1 is for a single chunk.
  void enqueue(TransferState& transfer, bool large, std::size_t lanes);
  bool carries(const TransferState& transfer) const { return queue_->carries(transfer); }

  /// `side` is the lane's own connection, or 0 for the control connection.
  void on(const control::LaneOpened& answer, ConnectionId side);
  void on(const control::LaneClosed& closed);

  void opened(ConnectionId id, control::Party party) override;
  void received(ConnectionId id, control::Message message) override;
  void failed(ConnectionId id, control::Fault fault) override;

 private:
  enum class State : std::uint8_t { down, opening, ready, closing, fencing };
  using LaneResult = Result<std::unique_ptr<Lane>>;

  /// Runs `work` on a helper thread, and gives its lane to `then` if this attempt still stands.
  void attempt(std::function<LaneResult()> work, void (OutboundLane::*then)(std::unique_ptr<Lane>));
  void request(ConnectionId side, Bytes address);
  void offer(std::unique_ptr<Lane> lane);
  void start(std::unique_ptr<Lane> lane);
  void give_up(const Error& error);
  void discard(std::unique_ptr<Lane> lane);
  void stop_taking_work();
  void our_end_closed(std::optional<Error> failure);
  void fenced();

  Core& core_;
  const std::shared_ptr<PeerState> peer_;
  const std::size_t backend_index_;
  BackendSlot& backend_;
  const Route route_;
  const std::string label_;
  const std::shared_ptr<LaneQueue> queue_;

  State state_ = State::down;
  control::LaneName name_;
  std::uint64_t id_ = 0;
  unsigned worker_ = 0;
  Timers::Id timer_;
  TimePoint next_attempt_{};
  Error error_;
  /// The lane failed, and was not merely told to close.
  bool broke_ = false;
  bool peers_end_closed_ = false;
  bool wanted_again_ = false;

  // While opening.
  ConnectionId side_ = 0;
  bool requested_ = false;
  bool awaits_answer_ = false;
  std::unique_ptr<Lane> unconnected_;
};

}  // namespace railio::detail
