#pragma once

#include <deque>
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
/// A transfer of one chunk waits on one lane, and takes turns with large ones. A large one waits on
/// all its session's lanes, each of which may take an even share; a lane that runs dry takes more.
class LaneQueue final : public ChunkSource {
 public:
  LaneQueue(Transfers& transfers, RailCounters& counters, std::string label,
            std::uint64_t window_bytes)
      : transfers_(transfers),
        counters_(counters),
        label_(std::move(label)),
        window_bytes_(window_bytes) {}

  /// These say whether the lane needs waking.
  bool push_small(TransferState& transfer) { return push(small_, transfer, 1); }
  bool push_large(TransferState& transfer, std::size_t lanes) {
    return push(large_, transfer, lanes);
  }

  bool pull(std::uint64_t moving_bytes, std::size_t room, std::vector<Chunk>& out) override;
  void settle(const std::optional<Error>& error) override;

  bool carries(const TransferState& transfer) const;
  /// Empties the queue, and gives the transfers that now wait on no lane.
  std::vector<std::shared_ptr<TransferState>> take_waiting();
  /// For a lane that has been fenced.
  void fail_in_flight(const Error& error);

 private:
  struct Share {
    std::shared_ptr<TransferState> transfer;
    std::size_t lanes = 1;
    std::uint64_t bytes_left = 0;
  };
  using Queue = std::deque<Share>;

  struct InFlight {
    TransferState* transfer = nullptr;
    Chunk chunk;
  };

  bool push(Queue& queue, TransferState& transfer, std::size_t lanes);
  /// Drops what has nothing left for any lane from the front. Says whether there was any.
  static bool drop_spent(Queue& queue);
  Chunk take(Queue& queue);
  void end_oldest(const std::optional<Error>& error);

  Transfers& transfers_;
  RailCounters& counters_;
  const std::string label_;
  const std::uint64_t window_bytes_;
  Queue small_;
  Queue large_;
  bool larges_turn_ = false;
  std::uint64_t small_bytes_since_large_ = 0;
  /// In the numbering of `in_flight_`.
  std::uint64_t after_last_large_ = 0;
  std::size_t prune_at_ = 0;
  Ring<InFlight> in_flight_;
};

}  // namespace railio::detail
