#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "engine/core/transfer_state.h"

namespace railio::detail {

class Core;
class OutboundLane;
using TransferPtr = std::shared_ptr<TransferState>;

/// Takes transfers from submission until they are final. Guarded by the engine's lock.
///
/// A transfer waits for its GPU event, then for a lane, then for its chunks, and then for its
/// notification. It is never final while a chunk of it is on a lane.
class Transfers {
 public:
  explicit Transfers(Core& core) : core_(core) {}

  Status submit(const TransferPtr& transfer, Seconds deadline);
  /// Hands out no more of it, and bounds the wait for the rest by `fence_timeout`.
  void stop(TransferState& transfer, const Error& why);

  /// Puts a transfer that waits on no lane onto those of its session.
  void dispatch(TransferState& transfer);
  static Chunk take_chunk(TransferState& transfer);
  void chunk_ended(TransferState& transfer, const Chunk& chunk, const std::optional<Error>& error);
  /// The answer to a notification on the control connection, or the reason why none will come.
  void notified(TransferState& transfer, const std::optional<Error>& error);

 private:
  Status admit(const TransferState& transfer, Seconds deadline);
  void poll_gates();
  void start(TransferState& transfer);
  void stall(const std::shared_ptr<SessionState>& session);
  void size_chunks(TransferState& transfer) const;
  void fail_with(TransferState& transfer, const Error& error);
  void force(const TransferPtr& transfer);
  void advance(TransferState& transfer);
  void notify(TransferState& transfer);
  static bool send_note(TransferState& transfer, const std::optional<Error>& error);
  void finish(TransferState& transfer);

  Core& core_;
  std::uint64_t last_id_ = 0;
  std::size_t unfinished_ = 0;
  std::vector<OutboundLane*> ready_lanes_;

  std::vector<TransferPtr> gated_;
  Timers::Id gate_timer_;
  TimePoint gates_changed_{};
};

}  // namespace railio::detail
