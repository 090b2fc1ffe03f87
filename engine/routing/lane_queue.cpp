#include "engine/routing/lane_queue.h"

namespace railio::detail {
namespace {

std::uint64_t share_of(const LaneWork& work, std::size_t lanes) {
  return std::max<std::uint64_t>(1, divide_up(work.bytes_left(), lanes));
}

}  // namespace

bool LaneQueue::push(Queue& queue, std::shared_ptr<LaneWork> work, std::size_t lanes) {
  // Transfers that were stopped while the lane was stuck must not pile up.
  if (queue.size() > prune_at_ + 1024) {
    std::erase_if(queue, [&](const Share& share) {
      const bool spent = &share != &queue.front() && share.work->is_final();
      if (spent) backlog_bytes_ -= share.weight;
      return spent;
    });
    prune_at_ = 2 * queue.size();
  }
  const std::uint64_t share = share_of(*work, lanes);
  queue.push_back({std::move(work), lanes, share});
  // A lane with chunks out comes back by itself.
  return queue.size() == 1 || in_flight_.empty();
}

bool LaneQueue::push_small(std::shared_ptr<LaneWork> work) {
  const bool wakes = push(small_, std::move(work), 1);
  backlog_bytes_ += small_.back().weight = small_.back().bytes_left;
  return wakes;
}

bool LaneQueue::push_large(std::shared_ptr<LaneWork> work, std::uint64_t bytes, std::size_t lanes) {
  return push(large_[static_cast<unsigned>(std::bit_width(bytes)) / 2], std::move(work), lanes);
}

bool LaneQueue::drop_spent_large() {
  bool any = false;
  for (auto& [size, queue] : large_) any |= drop_spent(queue);
  return any;
}

LaneQueue::LargeQueues::value_type* LaneQueue::next_large(bool lane_is_dry) {
  auto next = large_.upper_bound(last_size_);
  for (std::size_t i = 0; i < large_.size(); ++i, ++next) {
    if (next == large_.end()) next = large_.begin();
    if (next->second.empty()) continue;
    Share& share = next->second.front();
    if (share.bytes_left == 0 && (lane_is_dry || in_flight_.head() >= share.taken_until))
      share.bytes_left = share_of(*share.work, share.lanes);
    if (share.bytes_left > 0) return &*next;
  }
  return nullptr;
}

bool LaneQueue::drop_spent(Queue& queue) {
  const std::size_t before = queue.size();
  for (; !queue.empty() && !queue.front().work->may_be_pulled(); queue.pop_front())
    backlog_bytes_ -= queue.front().weight;
  return queue.size() != before;
}

bool LaneQueue::pull(const RateEstimator& rate, std::uint64_t moving_bytes, std::size_t room,
                     std::vector<Chunk>& out) {
  const std::uint64_t window = rate.window();
  if (rate.bytes_per_second() > 0) bytes_per_second_ = rate.bytes_per_second();
  const bool was_cleared = std::exchange(cleared_, false);
  const bool earlier_was_last = drop_spent_large() || was_cleared;

  // Large transfers come half a window at a time, so that the lane can post long chains.
  const std::uint64_t refill_below = window / 8 * 5;
  std::uint64_t batch = 0;
  while (out.size() < room) {
    drop_spent(small_);
    drop_spent_large();
    auto* const large_queue = next_large(moving_bytes == 0);
    const bool hungry = batch > 0 || moving_bytes <= refill_below;
    const bool large_waits = large_queue != nullptr;
    const bool large = hungry && large_waits;
    // Small ones may top the window up, but not for so long that it never drains for a large one.
    const bool may_top_up =
        moving_bytes < window / 4 * 5 && (!large_waits || small_bytes_since_large_ < window / 8);
    const bool small = !small_.empty() && (hungry || may_top_up);
    if (!large && !small) break;
    larges_turn_ = large && (!small || !larges_turn_);
    if (larges_turn_) last_size_ = large_queue->first;
    // A small transfer is never cut, since its notification may go with its one chunk.
    const Chunk& chunk = out.emplace_back(
        larges_turn_ ? take(large_queue->second, rate.largest_chunk()) : take(small_, UINT64_MAX));
    moving_bytes += chunk.load();
    small_bytes_since_large_ = larges_turn_ ? 0 : small_bytes_since_large_ + chunk.load();
    if (hungry) batch += chunk.load();
    if (batch >= window / 2) batch = 0;
  }
  return earlier_was_last;
}

Chunk LaneQueue::take(Queue& queue, std::uint64_t most_load) {
  Share& share = queue.front();
  Chunk chunk = share.work->take_chunk(most_load);
  share.bytes_left -= std::min(share.bytes_left, chunk.range.size());
  chunk.last = share.bytes_left == 0 || !share.work->may_be_pulled();
  backlog_bytes_ += chunk.range.size();
  backlog_bytes_ -= std::exchange(share.weight, 0);
  in_flight_.push({share.work.get(), chunk});
  share.taken_until = in_flight_.tail();
  return chunk;
}

void LaneQueue::settle(const std::optional<ChunkError>& error) {
  const auto [work, chunk] = take_oldest();
  if (error)
    return work->chunk_ended(chunk, ChunkError(about(label_, *error), error->must_claim), nullptr);
  count(rail_.counters.bytes, chunk.range.size());
  count(rail_.counters.chunks);
  // A notification that follows by itself says nothing of the path that the bytes took.
  PathStats* const stats = chunk.range.size() > 0 ? &(*rail_.paths)[chunk.path] : nullptr;
  if (stats != nullptr) stats->bytes += chunk.range.size();
  if (moved_) moved_(chunk);
  work->chunk_ended(chunk, std::nullopt, stats);
}

LaneQueue::InFlight LaneQueue::take_oldest() {
  const InFlight oldest = in_flight_.front();
  in_flight_.pop();
  backlog_bytes_ -= oldest.chunk.range.size();
  return oldest;
}

bool LaneQueue::carries(const LaneWork& work) const {
  for (std::uint64_t i = in_flight_.head(); i < in_flight_.tail(); ++i) {
    if (in_flight_[i].work == &work) return true;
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
    in_flight_[i].work->chunk_cut_off();
}

void LaneQueue::give_back_chunks(const Error& cause) {
  const std::optional<std::size_t> blamed = std::exchange(failure_, {}).chunk;
  for (std::size_t i = 0; !in_flight_.empty(); ++i) {
    const InFlight lost = take_oldest();
    lost.work->chunk_lost(lost.chunk, cause, blamed == i);
  }
}

void LaneQueue::abandon_chunks(const Error& loss) {
  while (!in_flight_.empty()) take_oldest().work->chunk_abandoned(loss);
}

}  // namespace railio::detail
