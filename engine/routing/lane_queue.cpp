#include "engine/routing/lane_queue.h"

namespace railio::detail {
namespace {

constexpr std::uint64_t least_trickle = 4 << 10;
/// A NIC serves its lanes in turn, so only a short chunk leaves the others most of its time.
constexpr std::uint64_t most_trickle_alone = 16 << 10;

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
  Queue& small = levels_[work->priority()].small;
  const bool wakes = push(small, std::move(work), 1);
  backlog_bytes_ += small.back().weight = small.back().bytes_left;
  return wakes;
}

bool LaneQueue::push_large(std::shared_ptr<LaneWork> work, std::uint64_t bytes, std::size_t lanes,
                           double rate_of_all) {
  Queue& queue = levels_[work->priority()].large[static_cast<unsigned>(std::bit_width(bytes)) / 2];
  const bool wakes = push(queue, std::move(work), lanes);
  queue.back().rate_of_all = rate_of_all;
  return wakes;
}

bool LaneQueue::drop_spent_large(Level& level) {
  bool any = false;
  for (auto entry = level.large.begin(); entry != level.large.end();) {
    any |= drop_spent(entry->second);
    entry = entry->second.empty() ? level.large.erase(entry) : std::next(entry);
  }
  return any;
}

// Several lanes share the slow link, so the margin is wide.
bool LaneQueue::is_spent(const Share& share) const {
  if (!share.work->may_be_pulled()) return true;
  if (share.rate_of_all == 0) return false;
  constexpr double margin = 2;
  const auto own_bytes =
      static_cast<double>(backlog_bytes_ + std::min(largest_chunk_, share.work->bytes_left()));
  return margin * own_bytes * share.rate_of_all >
         static_cast<double>(share.work->bytes_left()) * bytes_per_second_;
}

LaneQueue::LargeQueues::value_type* LaneQueue::next_large(Level& level, bool lane_is_dry) {
  auto next = level.large.upper_bound(level.last_size);
  for (std::size_t i = 0; i < level.large.size(); ++i, ++next) {
    if (next == level.large.end()) next = level.large.begin();
    Share& share = next->second.front();
    if (share.bytes_left == 0 && (lane_is_dry || in_flight_.head() >= share.taken_until))
      share.bytes_left = share_of(*share.work, share.lanes);
    if (share.bytes_left > 0) return &*next;
  }
  return nullptr;
}

bool LaneQueue::drop_spent(Queue& queue) {
  const std::size_t before = queue.size();
  for (; !queue.empty() && is_spent(queue.front()); queue.pop_front())
    backlog_bytes_ -= queue.front().weight;
  return queue.size() != before;
}

bool LaneQueue::pull(const RateEstimator& rate, std::uint64_t moving_bytes, std::size_t room,
                     std::vector<Chunk>& out) {
  if (rate.bytes_per_second() > 0) bytes_per_second_ = rate.bytes_per_second();
  largest_chunk_ = rate.window().largest_chunk();
  measured_at_ = rate.measured_at();
  bool earlier_was_last = std::exchange(cleared_, false);
  std::size_t starved = 0;
  for (Level& level : levels_) {
    earlier_was_last |= drop_spent_large(level);
    drop_spent(level.small);
    starved += level.has_work() && level.load == 0 ? 1 : 0;
  }
  Pull pull{rate.window(), moving_bytes, room, out};
  bool is_outranked = false;
  for (const Priority priority : priorities) {
    if (Level& level = levels_[priority]; level.has_work()) {
      // A flood of tiny transfers must leave room for a chunk of each lower priority.
      starved -= level.load == 0 ? 1 : 0;
      pull.room = room - std::min(room, starved);
      // A trickle waits for the chunks before it, so those have to be confirmed.
      earlier_was_last |= is_outranked && level.load > 0;
      is_outranked ? trickle(level, pull) : fill_window(level, pull);
    }
    set_backlogged(priority, levels_[priority].has_work());
    is_outranked |= rail_.precedence->holds_back_lower(priority);
  }
  return earlier_was_last;
}

void LaneQueue::fill_window(Level& level, Pull& pull) {
  const std::uint64_t window = pull.window.bytes();
  const std::uint64_t largest = pull.window.largest_chunk();
  // Large transfers come half a window at a time, so that the lane can post long chains.
  const std::uint64_t refill_below = window / 8 * 5;
  std::uint64_t batch = 0;
  while (pull.out.size() < pull.room) {
    auto* const large = next_large(level, pull.moving_bytes == 0);
    const bool hungry = batch > 0 || pull.moving_bytes <= refill_below;
    // Small ones may top the window up, but not for so long that it never drains for a large one.
    const bool may_top_up = pull.moving_bytes < window / 4 * 5 &&
                            (large == nullptr || level.small_bytes_since_large < window / 8);
    const bool small = !level.small.empty() && (hungry || may_top_up);
    if (!small && (!hungry || large == nullptr)) break;
    const Chunk& chunk =
        take(level, hungry ? large : nullptr, small, pull, largest, largest_whole());
    if (hungry) batch += chunk.load();
    if (batch >= window / 2) batch = 0;
  }
}

// One short batch at a time, whose end brings the lane back for the next.
void LaneQueue::trickle(Level& level, Pull& pull) {
  if (level.load > 0) return;
  const std::uint64_t bytes = std::max(
      least_trickle, std::min(pull.window.bytes(),
                              std::max(pull.moving_bytes, Precedence::ratio * most_trickle_alone)) /
                         Precedence::ratio);
  while (level.load < bytes && pull.out.size() < pull.room) {
    auto* const large = next_large(level, true);
    if (large == nullptr && level.small.empty()) break;
    take(level, large, !level.small.empty(), pull, bytes, bytes).last = true;
  }
}

Chunk& LaneQueue::take(Level& level, LargeQueues::value_type* large, bool small, Pull& pull,
                       std::uint64_t most_large, std::uint64_t most_small) {
  level.larges_turn = large != nullptr && (!small || !level.larges_turn);
  if (level.larges_turn) level.last_size = large->first;
  Share& share = (level.larges_turn ? large->second : level.small).front();
  Chunk& chunk =
      pull.out.emplace_back(share.work->take_chunk(level.larges_turn ? most_large : most_small));
  share.bytes_left -= std::min(share.bytes_left, chunk.range.size());
  backlog_bytes_ += chunk.range.size();
  backlog_bytes_ -= std::exchange(share.weight, 0);
  chunk.last = share.bytes_left == 0 || is_spent(share);
  in_flight_.push({share.work.get(), chunk, share.work->priority()});
  share.taken_until = in_flight_.tail();
  pull.moving_bytes += chunk.load();
  level.load += chunk.load();
  level.small_bytes_since_large =
      level.larges_turn ? 0 : level.small_bytes_since_large + chunk.load();
  drop_spent(level.small);
  drop_spent_large(level);
  return chunk;
}

void LaneQueue::set_backlogged(Priority priority, bool is_backlogged) {
  if (std::exchange(levels_[priority].is_backlogged, is_backlogged) == is_backlogged) return;
  is_backlogged ? rail_.precedence->add_backlog(priority)
                : rail_.precedence->remove_backlog(priority);
}

void LaneQueue::settle(const std::optional<ChunkError>& error) {
  const auto [work, chunk, priority] = take_oldest();
  if (error) {
    ChunkError labelled = *error;
    if (error->path.empty()) labelled.message = about(label_, *error).message;
    return work->chunk_ended(chunk, labelled, nullptr);
  }
  rail_.precedence->moved(priority, chunk.load());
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
  levels_[oldest.priority].load -= oldest.chunk.load();
  return oldest;
}

bool LaneQueue::carries(const LaneWork& work) const {
  for (std::uint64_t i = in_flight_.head(); i < in_flight_.tail(); ++i) {
    if (in_flight_[i].work == &work) return true;
  }
  return false;
}

void LaneQueue::clear() {
  for (const Priority priority : priorities) {
    Level& level = levels_[priority];
    for (const Share& share : level.small) backlog_bytes_ -= share.weight;
    level.small.clear();
    level.large.clear();
    set_backlogged(priority, false);
  }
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
