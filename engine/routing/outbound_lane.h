#pragma once

#include "engine/routing/lane_queue.h"
#include "engine/transport/lane_end.h"

namespace railio::detail {

class LaneTable;

/// Route::index counts from a multiple of this for the lanes of sessions that have files.
inline constexpr std::uint32_t first_file_lane = 1 << 16;

enum class LaneState : std::uint8_t {
  down,
  opening,
  probing,
  ready,
  closing,  ///< Our end is being destroyed.
  fencing,  ///< It waits until the peer has destroyed its end.
};

constexpr bool can_enter(LaneState next, LaneState from) {
  using enum LaneState;
  return (from == down && next == opening) ||
         (from == opening && (next == probing || next == down)) ||
         (from == probing && (next == ready || next == closing)) ||
         (from == ready && (next == closing || next == fencing)) ||
         (from == closing && (next == fencing || next == down)) ||
         (from == fencing && next == down);
}

/// When to open a lane again, from how it has fared. Pure.
class LaneBackoff {
 public:
  void opening() { ready_since_ = never; }
  void became_ready(TimePoint now);
  /// `random` spreads lanes that failed together, so that they do not all come back together.
  void failed(TimePoint now, std::uint64_t random);
  void stalled() { follows_stall_ = true; }
  void rule_out() { next_attempt_ = never; }
  void reset();

  /// Since it was last opened.
  bool was_ready() const { return ready_since_ != never; }
  TimePoint next_attempt() const { return next_attempt_; }
  /// The stall timeout's multiplier, raised after a false positive.
  unsigned stall_factor() const { return stall_factor_; }

 private:
  TimePoint ready_since_ = never;
  Duration delay_{};
  TimePoint next_attempt_{};
  unsigned stall_factor_ = 1;
  bool follows_stall_ = false;
};

/// The active end of one route to a peer, through all its generations. Its chunks go to other
/// lanes, or fail, only when both its ends are destroyed, because only then can none of them land
/// any more.
class OutboundLane final : public std::enable_shared_from_this<OutboundLane> {
 public:
  OutboundLane(LaneTable& owner, std::uint32_t number, const Transport& transport, Route route);

  const Transport& transport() const { return transport_; }
  Route route() const { return route_; }
  bool has_rails_of(Route other) const {
    return route_.rail == other.rail && route_.peer_rail == other.peer_rail;
  }
  Rail& rail() const { return transport_.rails[route_.rail]; }
  control::LaneName name() const { return name_; }
  /// Both ends, as people read them.
  const std::string& rails() const { return rails_; }
  const LaneQueue& queue() const { return *queue_; }

  bool is_ready() const { return state_ == LaneState::ready; }
  bool is_down() const { return state_ == LaneState::down; }
  bool is_changing() const { return !is_ready() && !is_down(); }
  /// It broke or could not open, and has not been ready since.
  bool has_failed() const { return failed_; }
  bool has_worked() const { return worked_; }
  /// Its backend has said that it will never reach this peer.
  bool is_ruled_out() const { return next_attempt() == never; }
  /// A newer rail has taken the place of one of its two.
  bool is_replaced() const;
  /// It is opening, and has taken so long that others should be tried too.
  bool is_overdue() const { return overdue_; }
  /// Why it last went down, or could not open.
  const Unavailable& error() const { return error_; }
  TimePoint next_attempt() const { return backoff_.next_attempt(); }
  /// The worker that runs it, while it is ready.
  unsigned worker() const { return end_->worker(); }
  /// DirectLimits::reads, while it is ready.
  std::uint32_t reads() const { return reads_; }

  /// Starts opening it, if it is down and its backoff is over.
  void open();
  /// Forgets a failure whose backoff is over.
  void forget_old_failure();
  /// Allows an immediate retry, after a change that may have fixed the lane.
  void end_backoff();
  void close(const Error& why);
  void fail_if_idle();
  /// Tells the peer what has moved that it did not see.
  void report_served();

  void enqueue_small(std::shared_ptr<LaneWork> work);
  void enqueue_large(std::shared_ptr<LaneWork> work, std::uint64_t bytes, std::size_t lanes,
                     double rate_of_all);
  void clear_queue();

  void on(const control::LaneOpened& answer);
  void on(const control::LaneClosed& closed);

 private:
  void enter(LaneState state);
  void start_probing();
  void become_ready();
  void give_up(const Error& error);
  void record_failure();
  void our_end_closed(const std::optional<Error>& failure);
  void fenced();
  void count_served(const Chunk& chunk);

  const LaneContext& context_;
  Runtime& runtime_ = context_.runtime;
  /// It keeps `owner_` alive.
  const std::shared_ptr<PeerContext> peer_;
  LaneTable& owner_;
  const Transport& transport_;
  const Route route_;
  const std::string rails_;
  const std::string label_;
  const std::shared_ptr<LaneQueue> queue_;

  StateMachine<LaneState> state_{LaneState::down};
  control::LaneName name_;
  /// Null while it is down or fencing.
  std::shared_ptr<LaneEnd> end_;
  std::uint32_t reads_ = 0;
  TimerId timer_;
  TimerId overdue_timer_;
  control::Served unreported_{transport_.name, route_.peer_rail};
  TimerId report_timer_;
  LaneBackoff backoff_;
  bool overdue_ = false;
  bool failed_ = false;
  bool worked_ = false;
  Unavailable error_;
  /// This generation failed, and was not merely told to close.
  bool broke_ = false;
  bool peers_end_closed_ = false;
};

using LanePtr = std::shared_ptr<OutboundLane>;

}  // namespace railio::detail
