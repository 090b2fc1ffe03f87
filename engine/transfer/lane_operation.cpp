#include "engine/transfer/lane_operation.h"

namespace railio::detail {
namespace {

/// The measured rates of a transfer's lanes.
class LaneRates {
 public:
  LaneRates(const std::vector<OutboundLane*>& lanes, TimePoint now) : now_(now) {
    for (const OutboundLane* lane : lanes) {
      const double rate = lane->queue().rate_at(now);
      sum_ += rate;
      if (rate > best_) best_ = rate, fastest_ = lane;
    }
  }

  double sum() const { return sum_; }
  /// Doing without such a lane costs little. Lanes on one link differ only by chance.
  bool is_slow(const OutboundLane& lane) const {
    const double rate = lane.queue().rate_at(now_);
    return rate > 0 && rate < best_ / 8 && !lane.has_rails_of(fastest_->route());
  }

 private:
  TimePoint now_;
  double sum_ = 0;
  double best_ = 0;
  const OutboundLane* fastest_ = nullptr;
};

}  // namespace

LaneOperation::LaneOperation(SessionPtr session)
    : Operation(session->transfers()), session_(std::move(session)) {
  job.pairs = session_->pairs;
}

Status LaneOperation::admit() const {
  return session_->ended() ? fail(*session_->ended()) : Operation::admit();
}

std::string LaneOperation::delay() const {
  if (options.after) return Operation::delay();
  if (!ready_lanes().empty())
    return session_->has_keys() ? "" : "its memory is still being registered on a further NIC";
  return "no rail works: " + session_->routing().explain();
}

bool LaneOperation::passes_lease(bool needs_claim) {
  if (job.lease == 0) return true;
  if (!table_->claims.may_move(job.lease, job.id, needs_claim)) return false;
  const std::optional<LeaseTerms>& terms = table_->claims.terms(job.lease);
  if (!terms || std::exchange(is_within_lease_, true)) return true;
  const Status allowed = check(*terms);
  if (!allowed) fail_with(about(peer().label(), allowed.error()));
  return allowed.has_value();
}

void LaneOperation::queue_on_one_lane() {
  is_queued_ = true;
  const std::vector<OutboundLane*>& lanes = ready_lanes();
  const std::size_t first = table_->rotation++;
  const LaneRates rates(lanes, record.submitted);
  OutboundLane* soonest = nullptr;
  for (std::size_t i = 0; i < lanes.size(); ++i) {
    OutboundLane* lane = lanes[(first + i) % lanes.size()];
    if (rates.is_slow(*lane)) continue;
    if (soonest == nullptr || lane->queue().backlog() < soonest->queue().backlog()) soonest = lane;
  }
  if (soonest->is_ready()) worker.store(soonest->worker(), std::memory_order_relaxed);
  soonest->enqueue_small({shared_from_this(), this});
}

void LaneOperation::queue_on_all_lanes() {
  is_queued_ = true;
  const std::vector<OutboundLane*>& lanes = ready_lanes();
  const std::size_t first = table_->rotation++;
  const LaneRates rates(lanes, record.submitted);
  for (std::size_t i = 0; i < lanes.size(); ++i) {
    OutboundLane& lane = *lanes[(first + i) % lanes.size()];
    lane.enqueue_large({shared_from_this(), this}, job.plan.bytes, lanes.size(),
                       rates.is_slow(lane) ? rates.sum() : 0);
  }
}

Chunk LaneOperation::take_chunk(std::uint64_t most_load) {
  table_->registry.moves(record);
  Chunk chunk = cut_next(most_load);
  chunk.lane_failures = lane_failures_;
  ++in_flight_;
  is_queued_ = wants_dispatch();
  return chunk;
}

void LaneOperation::chunk_cut_off() {
  ++cut_off_;
  if (state_ == OperationState::overdue) proceed();
}

void LaneOperation::chunk_abandoned(const Error& loss) {
  --cut_off_;
  --in_flight_;
  // No other code may hide that the peer's memory is in an unknown state.
  failure_ = loss;
  fail_with(loss);
}

void LaneOperation::count_lane_failure(const Chunk& chunk, const Error& cause) {
  // A transfer that breaks this many lanes in a row is stopped. Simultaneous failures count once.
  constexpr unsigned most = 6;
  if (chunk.lane_failures != lane_failures_ || ++lane_failures_ < most ||
      state_ != OperationState::active)
    return;
  stopped_ = make_error(cause.code, "{} lanes in a row broke on this transfer; the last: {}",
                        lane_failures_, cause.message);
  state_.enter(OperationState::draining);
  drain_for(*runtime().options.fence_timeout / 2);
}

bool LaneOperation::may_retry() {
  if (stopped_ || failure_) {
    stopped_ ? fail_with(*stopped_) : proceed();
    return false;
  }
  ++runtime().counters->chunks_retried;
  is_queued_ = false;
  return true;
}

void LaneOperation::close_lanes() {
  for (const LanePtr& lane : session_->router().lanes.all()) {
    if (lane->queue().carries(*this))
      lane->close({ErrorCode::cancelled, "the lane was closed to stop a transfer"});
  }
}

// Within one engine, what a hung disk holds up is the caller's own memory.
Seconds LaneOperation::time_for_fence() const {
  return session_->has_files && peer().is_own() ? forever : Operation::time_for_fence();
}

void LaneOperation::release() { std::exchange(session_, nullptr)->remove(job.id); }

}  // namespace railio::detail
