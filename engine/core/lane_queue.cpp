#include "engine/core/lane_queue.h"

#include "engine/base/checked.h"
#include "engine/base/errors.h"
#include "engine/core/transfers.h"

namespace railio::detail {
namespace {

std::uint64_t share_of(const TransferState& transfer, std::size_t lanes) {
  return std::max<std::uint64_t>(1,
                                 divide_up(transfer.job.plan.bytes - transfer.handed_out, lanes));
}

}  // namespace

bool LaneQueue::push(Queue& queue, TransferState& transfer, std::size_t lanes) {
  // Transfers that were stopped while the lane was stuck must not pile up.
  if (small_.size() + large_.size() > prune_at_ + 1024) {
    for (Queue* each : {&small_, &large_}) {
      std::erase_if(*each,
                    [&](const Share& s) { return &s != &each->front() && s.transfer->done(); });
    }
    prune_at_ = 2 * (small_.size() + large_.size());
  }
  ++transfer.queued_on;
  queue.push_back({transfer.shared_from_this(), lanes, share_of(transfer, lanes)});
  // A lane with chunks out comes back by itself.
  return queue.size() == 1 || in_flight_.empty();
}

bool LaneQueue::drop_spent(Queue& queue) {
  const std::size_t before = queue.size();
  for (; !queue.empty() && !queue.front().transfer->wants_lane(); queue.pop_front()) {
    --queue.front().transfer->queued_on;
  }
  return queue.size() != before;
}

bool LaneQueue::pull(std::uint64_t moving_bytes, std::size_t room, std::vector<Chunk>& out) {
  const bool earlier_was_last = drop_spent(large_);
  // Large transfers come half a window at a time, so that the lane can post long chains.
  const std::uint64_t refill_below = window_bytes_ / 8 * 5;
  std::uint64_t batch = 0;
  while (out.size() < room) {
    drop_spent(small_);
    drop_spent(large_);
    const bool ran_dry = moving_bytes == 0 || in_flight_.head() >= after_last_large_;
    if (!large_.empty() && large_.front().bytes_left == 0 && ran_dry) {
      large_.front().bytes_left = share_of(*large_.front().transfer, large_.front().lanes);
    }
    const bool hungry = batch > 0 || moving_bytes <= refill_below;
    const bool large_waits = !large_.empty() && large_.front().bytes_left > 0;
    const bool large = hungry && large_waits;
    // Small ones may top the window up, but not for so long that it never drains for a large one.
    const bool may_top_up = moving_bytes < window_bytes_ / 4 * 5 &&
                            (!large_waits || small_bytes_since_large_ < window_bytes_ / 8);
    const bool small = !small_.empty() && (hungry || may_top_up);
    if (!large && !small) break;
    larges_turn_ = large && (!small || !larges_turn_);
    const Chunk& chunk = out.emplace_back(take(larges_turn_ ? large_ : small_));
    moving_bytes += chunk.range.size();
    small_bytes_since_large_ = larges_turn_ ? 0 : small_bytes_since_large_ + chunk.range.size();
    if (larges_turn_) after_last_large_ = in_flight_.tail();
    if (hungry) batch += chunk.range.size();
    if (batch >= window_bytes_ / 2) batch = 0;
  }
  return earlier_was_last;
}

Chunk LaneQueue::take(Queue& queue) {
  Share& share = queue.front();
  Chunk chunk = Transfers::take_chunk(*share.transfer);
  share.bytes_left -= std::min(share.bytes_left, chunk.range.size());
  chunk.last = share.bytes_left == 0 || !share.transfer->wants_lane();
  in_flight_.push({share.transfer.get(), chunk});
  return chunk;
}

void LaneQueue::settle(const std::optional<Error>& error) {
  if (!error) {
    count(counters_.bytes, in_flight_.front().chunk.range.size());
    count(counters_.chunks);
  }
  end_oldest(error ? std::optional(about(label_, *error)) : std::nullopt);
}

void LaneQueue::end_oldest(const std::optional<Error>& error) {
  const InFlight ended = in_flight_.front();
  in_flight_.pop();
  transfers_.chunk_ended(*ended.transfer, ended.chunk, error);
}

bool LaneQueue::carries(const TransferState& transfer) const {
  for (std::uint64_t i = in_flight_.head(); i < in_flight_.tail(); ++i) {
    if (in_flight_[i].transfer == &transfer) return true;
  }
  return false;
}

std::vector<std::shared_ptr<TransferState>> LaneQueue::take_waiting() {
  std::vector<std::shared_ptr<TransferState>> stranded;
  for (Queue* queue : {&small_, &large_}) {
    for (Share& share : std::exchange(*queue, {})) {
      if (--share.transfer->queued_on == 0) stranded.push_back(std::move(share.transfer));
    }
  }
  return stranded;
}

void LaneQueue::fail_in_flight(const Error& error) {
  while (!in_flight_.empty()) end_oldest(error);
}

}  // namespace railio::detail
