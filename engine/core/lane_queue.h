#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "engine/base/ring.h"
#include "engine/core/transfer_state.h"
#include "engine/lanes/lane_driver.h"

namespace railio::detail {

class Transfers;

/// The transfers that one lane may pull chunks from, and the chunks that it has. Guarded by the
/// engine's lock.
///
/// A transfer of one chunk waits on the lane with the least backlog, and takes turns with large
/// ones. A large one waits on all its session's lanes, each of which may take an even share; a lane
/// that runs dry takes more.
class LaneQueue final : public ChunkSource {
 public:
  LaneQueue(Transfers& transfers, RailCounters& counters, PathCounters& paths, std::string label,
            std::function<void()> reached)
      : transfers_(transfers),
        counters_(counters),
        paths_(paths),
        label_(std::move(label)),
        reached_(std::move(reached)) {}

  /// These say whether the lane needs waking.
  bool push_small(TransferState& transfer);
  bool push_large(TransferState& transfer, std::size_t lanes);

  void reached() override { reached_(); }
  bool pull(const Pace& pace, std::uint64_t moving_bytes, std::size_t room,
            std::vector<Chunk>& out) override;
  void settle(const std::optional<Error>& error) override;
  void broke(Breakdown breakdown) override { breakdown_ = breakdown; }

  bool has_stalled() const { return breakdown_.stalled; }
  std::size_t chunks_in_flight() const { return in_flight_.size(); }
  /// How long a small transfer would wait here, at the lane's pace.
  double backlog() const { return static_cast<double>(backlog_bytes_) / bytes_per_second_; }

  bool carries(const TransferState& transfer) const;
  /// Forgets the transfers that wait. Its chunks stay.
  void clear();
  /// For when our end of the lane has closed, before one of the next two.
  void cut_off_chunks();
  /// For a lane that has closed: at both ends, for `cause`, or here alone, with its peer lost.
  void give_back_chunks(const Error& cause);
  void abandon_chunks(const Error& loss);

 private:
  struct Share {
    std::shared_ptr<TransferState> transfer;
    std::size_t lanes = 1;
    std::uint64_t bytes_left = 0;
    /// What it adds to the backlog.
    std::uint64_t weight = 0;
    /// In the numbering of `in_flight_`: just past its newest chunk.
    std::uint64_t taken_until = 0;
  };
  using Queue = std::deque<Share>;

  struct InFlight {
    TransferState* transfer = nullptr;
    Chunk chunk;
  };

  bool push(Queue& queue, TransferState& transfer, std::size_t lanes);
  /// Drops what has nothing left for any lane from the front. Says whether there was any.
  bool drop_spent(Queue& queue);
  bool drop_spent_large();
  /// The next in turn whose first transfer has some of its share left, or null.
  Queue* next_large(bool lane_is_dry);
  Chunk take(Queue& queue);
  InFlight take_oldest();

  Transfers& transfers_;
  RailCounters& counters_;
  PathCounters& paths_;
  const std::string label_;

  const std::function<void()> reached_;
  Queue small_;
  /// By order of size. Each is served in the order of arrival, and they take turns, so that a
  /// transfer waits for earlier ones of about its own size, and never for a far larger one.
  std::map<unsigned, Queue> large_;
  unsigned last_size_ = 0;
  bool larges_turn_ = false;
  bool cleared_ = false;
  std::uint64_t small_bytes_since_large_ = 0;

  std::size_t prune_at_ = 0;
  Ring<InFlight> in_flight_;
  std::uint64_t backlog_bytes_ = 0;
  /// Until it is known, any guess that all lanes share will do.
  double bytes_per_second_ = 1e9;
  Breakdown breakdown_;
};

}  // namespace railio::detail
