#include "engine/transfer/lane_operation.h"

namespace railio::detail {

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
  OutboundLane* soonest = lanes[first % lanes.size()];
  for (std::size_t i = 1; i < lanes.size(); ++i) {
    OutboundLane* lane = lanes[(first + i) % lanes.size()];
    if (lane->queue().backlog() < soonest->queue().backlog()) soonest = lane;
  }
  soonest->enqueue_small({shared_from_this(), this});
}

void LaneOperation::queue_on_all_lanes() {
  is_queued_ = true;
  const std::vector<OutboundLane*>& lanes = ready_lanes();
  const std::size_t first = table_->rotation++;
  for (std::size_t i = 0; i < lanes.size(); ++i)
    lanes[(first + i) % lanes.size()]->enqueue_large({shared_from_this(), this}, job.plan.bytes,
                                                     lanes.size());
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

void LaneOperation::release() { std::exchange(session_, nullptr)->remove(job.id); }

}  // namespace railio::detail
