#include "engine/transfer/data_transfer.h"

namespace railio::detail {

DataTransfer::DataTransfer(SessionPtr session, Op op, Plan plan)
    : LaneOperation(std::move(session)), unsent_(plan.bytes) {
  job.op = op;
  job.plan = std::move(plan);
  is_brief = job.plan.bytes <= LaneQueue::always_whole;
}

std::string DataTransfer::describe() const {
  return job.op == Op::read ? fmt::format("read {} B from", job.plan.bytes)
                            : fmt::format("write {} B to", job.plan.bytes);
}

bool DataTransfer::fits_on_lane() const {
  return !ready_lanes().empty() && options.expect == 0 && may_notify() &&
         job.notification.size() <= session_->routing().transport().lane_path->notification_bytes();
}

bool DataTransfer::notify_on_lane() {
  if (job.plan.bytes == 0 || !fits_on_lane()) return false;
  notice_ = Notice::with_next;
  dispatch();
  return true;
}

void DataTransfer::dispatch() {
  if (is_queued_) return;
  if (notice_ == Notice::with_next && (unsent_.size() > 0 || !fits_on_lane())) {
    // The lanes have changed, and the notification no longer fits on them.
    notice_ = Notice::due;
    if (!wants_dispatch()) return proceed();
  }
  if (ready_lanes().empty() || !session_->prepare_paths()) return;
  rules_ = session_->rules_for(job);
  if (unsent_.size() > 0 && !passes_lease(rules_[0].needs_claim || rules_[1].needs_claim)) return;
  if (!is_one_chunk()) return queue_on_all_lanes();
  // A lone write's notification can follow it down its lane, which saves a round trip.
  if (notice_ == Notice::due && job.op == Op::write && unsent_.size() == job.plan.bytes &&
      rules_[0].carries_notification && fits_on_lane()) {
    notice_ = Notice::with_next;
  }
  queue_on_one_lane();
}

// Slow lanes take smaller chunks, so what would be one on a fast lane is striped over those.
bool DataTransfer::is_one_chunk() const {
  std::uint64_t most_load = UINT64_MAX;
  if (unsent_.size() > LaneQueue::always_whole) {
    for (const OutboundLane* lane : ready_lanes())
      most_load = std::min(most_load, lane->queue().largest_whole());
  }
  return !unsent_.has_gaps() && cut_from(unsent_.next(), most_load).range.end >= job.plan.bytes;
}

Chunk DataTransfer::cut_from(Range rest, std::uint64_t most_load) const {
  // With no bytes, it is a notification, which any lane takes as it is.
  if (rest.size() == 0) return {&job, rest};
  const std::uint32_t pair = job.plan.block_at(rest.begin)->pair;
  const ChunkRule& rule =
      rules_[rules_[0].is_partial && !rules_[0].binding->carries(job.op, pair) ? 1 : 0];
  std::uint64_t most =
      most_load < rule.max_bytes >> rule.load_shift ? most_load << rule.load_shift : rule.max_bytes;
  // A cut within a block would cost an aligned transfer its direct I/O.
  if (constexpr std::uint64_t block = 4096; has_files() && most > block) most -= most % block;
  return {&job,
          cut(job.plan, rest.begin, std::min(rest.size(), most), rule.use),
          rule.binding->path,
          rule.binding,
          pair,
          rule.load_shift};
}

Chunk DataTransfer::cut_next(std::uint64_t most_load) {
  // What has come back is cut anew, since this lane may take smaller chunks than the last.
  Chunk chunk = cut_from(unsent_.next(), most_load);
  unsent_.take(chunk.range);
  // The lane has no room for it in one chunk after all.
  if (notice_ == Notice::with_next && unsent_.size() > 0) notice_ = Notice::due;
  if (notice_ == Notice::with_next) {
    notice_ = Notice::on_lane;
    if (notification_number_ == 0) notification_number_ = ++table_->last_notification;
    chunk.notification = notification_number_;
  }
  return chunk;
}

Status DataTransfer::check(const LeaseTerms& terms) const {
  const auto label = [this](std::uint64_t id) {
    return std::ranges::find(job.pairs, id, [](auto& pair) { return pair.remote->id; })
        ->remote->label();
  };
  Slice slice;
  for (Range range; range.end < job.plan.bytes;) {
    range = cut(job.plan, range.end, job.plan.bytes, SliceUse::mapped);
    slice.assign(job.plan, range, remote_side);
    for (Segment& segment : slice.segments) segment.region = job.pairs[segment.region].remote->id;
    RAILIO_TRY(terms.check(job.op, slice, label));
  }
  return {};
}

void DataTransfer::chunk_ended(const Chunk& chunk, const std::optional<ChunkError>& error,
                               PathStats* stats) {
  --in_flight_;
  if (error && error->must_claim && job.lease != 0) {
    table_->claims.require_claim(job.lease);
    if (chunk.notification != 0) notice_ = Notice::due;
    return send_again_at_once(chunk.range);
  }
  if (error && !failure_ && !stopped_) failed_path_ = error->path;
  if (error) return fail_with(stopped_.value_or(*error));
  lane_failures_ = 0;
  if (stats != nullptr) record.path = stats;
  if (chunk.notification != 0) notice_ = Notice::none;
  proceed();
}

void DataTransfer::chunk_lost(const Chunk& chunk, const Error& cause, bool blamed) {
  --cut_off_;
  --in_flight_;
  if (blamed) count_lane_failure(chunk, cause);
  if (chunk.notification != 0) {
    // If it has arrived, the owner may be using those bytes by now, and they must not be sent
    // again.
    notice_ = Notice::in_doubt;
    doubted_ = chunk.range;
    return peer().send(control::Inquire{job.id, notification_number_});
  }
  if (!may_retry()) return;
  unsent_.give_back(chunk.range);
  // Requeueing all of the peer's transfers keeps their order.
  session_->router().redistribute();
}

void DataTransfer::send_again_at_once(Range range) {
  if (!may_retry()) return;
  unsent_.give_back(range);
  proceed();
}

void DataTransfer::answered(const std::optional<Error>& error, const control::Notified& answer) {
  if (notice_ != Notice::in_doubt || !answer.is_missing) return Operation::answered(error, answer);
  notice_ = Notice::due;
  send_again_at_once(doubted_);
}

void DataTransfer::release() {
  unsent_ = UnsentBytes();
  LaneOperation::release();
}

}  // namespace railio::detail
