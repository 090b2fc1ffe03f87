#include "engine/core/lane_queue.h"

#include <bit>
#include "engine/base/checked.h"
#include "engine/base/errors.h"
#include "engine/core/transfers.h"

namespace railio::detail {
namespace {

unsigned order_of_size(const TransferState& transfer) {
  return static_cast<unsigned>(std::bit_width(transfer.job.plan.bytes)) / 2;
}

std::uint64_t share_of(const TransferState& transfer, std::size_t lanes) {
  return std::max<std::uint64_t>(1, divide_up(transfer.bytes_left(), lanes));
}

}  // namespace

bool LaneQueue::push(Queue& queue, TransferState& transfer, std::size_t lanes) {
  // Transfers that were stopped while the lane was stuck must not pile up.
  if (queue.size() > prune_at_ + 1024) {
    std::erase_if(queue, [&](const Share& share) {
      const bool spent = &share != &queue.front() && share.transfer->done();
      if (spent) backlog_bytes_ -= share.weight;
      return spent;
    });
    prune_at_ = 2 * queue.size();
  }
  queue.push_back({transfer.shared_from_this(), lanes, share_of(transfer, lanes)});
  // A lane with chunks out comes back by itself.
  return queue.size() == 1 || in_flight_.empty();
}

bool LaneQueue::push_small(TransferState& transfer) {
  const bool wakes = push(small_, transfer, 1);
  backlog_bytes_ += small_.back().weight = small_.back().bytes_left;
  return wakes;
}

bool LaneQueue::push_large(TransferState& transfer, std::size_t lanes) {
  return push(large_[order_of_size(transfer)], transfer, lanes);
}

bool LaneQueue::drop_spent_large() {
  bool any = false;
  for (auto& [size, queue] : large_) any |= drop_spent(queue);
  return any;
}

LaneQueue::Queue* LaneQueue::next_large(bool lane_is_dry) {
  auto next = large_.upper_bound(last_size_);
  for (std::size_t i = 0; i < large_.size(); ++i, ++next) {
    if (next == large_.end()) next = large_.begin();
    if (next->second.empty()) continue;
    Share& share = next->second.front();
    if (share.bytes_left == 0 && (lane_is_dry || in_flight_.head() >= share.taken_until)) {
      share.bytes_left = share_of(*share.transfer, share.lanes);
    }
    if (share.bytes_left > 0) return &next->second;
  }
  return nullptr;
}

bool LaneQueue::drop_spent(Queue& queue) {
  const std::size_t before = queue.size();
  for (; !queue.empty() && !queue.front().transfer->may_be_pulled(); queue.pop_front()) {
    backlog_bytes_ -= queue.front().weight;
  }
  return queue.size() != before;
}

bool LaneQueue::pull(const Pace& pace, std::uint64_t moving_bytes, std::size_t room,
                     std::vector<Chunk>& out) {
  const std::uint64_t window = pace.window();
  if (pace.bytes_per_second() > 0) bytes_per_second_ = pace.bytes_per_second();
  const bool was_cleared = std::exchange(cleared_, false);
  const bool earlier_was_last = drop_spent_large() || was_cleared;

  // Large transfers come half a window at a time, so that the lane can post long chains.
  const std::uint64_t refill_below = window / 8 * 5;
  std::uint64_t batch = 0;
  while (out.size() < room) {
    drop_spent(small_);
    drop_spent_large();
    Queue* const large_queue = next_large(moving_bytes == 0);
    const bool hungry = batch > 0 || moving_bytes <= refill_below;
    const bool large_waits = large_queue != nullptr;
    const bool large = hungry && large_waits;
    // Small ones may top the window up, but not for so long that it never drains for a large one.
    const bool may_top_up =
        moving_bytes < window / 4 * 5 && (!large_waits || small_bytes_since_large_ < window / 8);
    const bool small = !small_.empty() && (hungry || may_top_up);
    if (!large && !small) break;
    larges_turn_ = large && (!small || !larges_turn_);
    if (larges_turn_) last_size_ = order_of_size(*large_queue->front().transfer);
    const Chunk& chunk = out.emplace_back(take(larges_turn_ ? *large_queue : small_));
    moving_bytes += chunk.load();
    small_bytes_since_large_ = larges_turn_ ? 0 : small_bytes_since_large_ + chunk.load();
    if (hungry) batch += chunk.load();
    if (batch >= window / 2) batch = 0;
  }
  return earlier_was_last;
}

Chunk LaneQueue::take(Queue& queue) {
  Share& share = queue.front();
  Chunk chunk = transfers_.take_chunk(*share.transfer);
  share.bytes_left -= std::min(share.bytes_left, chunk.range.size());
  chunk.last = share.bytes_left == 0 || !share.transfer->may_be_pulled();
  backlog_bytes_ += chunk.range.size();
  backlog_bytes_ -= std::exchange(share.weight, 0);
  in_flight_.push({share.transfer.get(), chunk});
  share.taken_until = in_flight_.tail();
  return chunk;
}

void LaneQueue::settle(const std::optional<Error>& error) {
  if (!error) {
    const Chunk& chunk = in_flight_.front().chunk;
    count(counters_.bytes, chunk.range.size());
    count(counters_.chunks);
    PathStats& path = paths_[static_cast<std::size_t>(chunk.path)];
    path.bytes += chunk.range.size();
    // A notification that follows by itself says nothing of the path that the bytes took.
    if (chunk.range.size() > 0) in_flight_.front().transfer->record.path = &path;
  }
  const InFlight ended = take_oldest();
  transfers_.chunk_ended(*ended.transfer, ended.chunk,
                         error ? std::optional(about(label_, *error)) : std::nullopt);
}

LaneQueue::InFlight LaneQueue::take_oldest() {
  const InFlight oldest = in_flight_.front();
  in_flight_.pop();
  backlog_bytes_ -= oldest.chunk.range.size();
  return oldest;
}

bool LaneQueue::carries(const TransferState& transfer) const {
  for (std::uint64_t i = in_flight_.head(); i < in_flight_.tail(); ++i) {
    if (in_flight_[i].transfer == &transfer) return true;
  }
  return false;
}

void LaneQueue::clear() {
  for (const Share& share : small_) backlog_bytes_ -= share.weight;
  small_.clear();
  large_.clear();
  cleared_ = true;
}

void LaneQueue::cut_off_chunks() {
  for (std::uint64_t i = in_flight_.head(); i < in_flight_.tail(); ++i)
    transfers_.chunk_cut_off(*in_flight_[i].transfer);
}

void LaneQueue::give_back_chunks(const Error& cause) {
  const std::optional<std::size_t> blamed = std::exchange(breakdown_, {}).chunk;
  for (std::size_t i = 0; !in_flight_.empty(); ++i) {
    const InFlight lost = take_oldest();
    transfers_.chunk_lost(*lost.transfer, lost.chunk, cause, blamed == i);
  }
}

void LaneQueue::abandon_chunks(const Error& loss) {
  while (!in_flight_.empty()) transfers_.chunk_abandoned(*take_oldest().transfer, loss);
}

}  // namespace railio::detail
