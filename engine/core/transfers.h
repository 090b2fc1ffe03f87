#pragma once

#include <memory>
#include <optional>

#include "engine/core/transfer_state.h"

namespace railio::detail {

struct BackendSlot;
class Core;
class OutboundLane;
using TransferPtr = std::shared_ptr<TransferState>;

/// Takes transfers from submission until they are final. Guarded by the engine's lock.
///
/// A transfer waits for its GPU event, then for its lease and a lane, then for its chunks, and then
/// for its notification. It is never final while a chunk of it is on a lane that is open at our
/// end. If the peer is slow to close the other end, it is abandoned: final for its caller, while
/// what its end would tell the peer waits for that fence.
class Transfers {
 public:
  explicit Transfers(Core& core) : core_(core) {}

  Status submit(const TransferPtr& transfer, Seconds deadline);
  /// Hands out no more of it, and bounds the wait for the rest by `fence_timeout`.
  void stop(TransferState& transfer, const Error& why);
  /// The same, and it fails even if all of it arrives.
  void fail_with(TransferState& transfer, const Error& error);
  /// Takes whatever next step nothing holds it back from. Whoever lifts a hold calls this.
  void proceed(TransferState& transfer);

  Chunk take_chunk(TransferState& transfer);
  /// The target has answered it.
  void chunk_ended(TransferState& transfer, const Chunk& chunk, const std::optional<Error>& error);
  /// Its lane has closed here, and one of the next two follows.
  void chunk_cut_off(TransferState& transfer);
  /// Its lane has closed at both ends. It is `blamed` if the lane broke on this very chunk.
  void chunk_lost(TransferState& transfer, const Chunk& chunk, const Error& cause, bool blamed);
  /// Its lane has closed here, and the peer is lost.
  void chunk_abandoned(TransferState& transfer, const Error& loss);
  /// The answer to a message on the control connection, or the reason why none will come.
  void answered(TransferState& transfer, const std::optional<Error>& error,
                std::uint64_t value = 0);

 private:
  Status admit(const TransferState& transfer, Seconds deadline);
  const BackendSlot& backend_of(const TransferState& transfer) const;
  /// False if it has to wait for its lease, or has failed for going beyond it.
  bool passes_lease(TransferState& transfer, Path path);
  void dispatch(TransferState& transfer);
  void dispatch_atomic(TransferState& transfer);
  static void queue_on_one(TransferState& transfer, const std::vector<OutboundLane*>& lanes);
  bool may_ride(const TransferState& transfer) const;
  /// Unless `at_once`, it keeps its place among the peer's transfers, which costs a pass over them
  /// all.
  void send_again(TransferState& transfer, Range range, bool at_once);
  /// Gives its chunks `time` to drain, which harms nobody, and then closes their lanes.
  void await_stop(TransferState& transfer, Seconds time);
  void force(const TransferPtr& transfer);
  void abandon(TransferState& transfer);
  void notify(TransferState& transfer);
  static bool send_note(TransferState& transfer, const std::optional<Error>& error);
  /// Makes it final.
  void finish(TransferState& transfer);
  /// For one that is final: tells the peer what it has to know, and forgets it.
  static void retire(TransferState& transfer);

  Core& core_;
  std::uint64_t last_id_ = 0;
};

}  // namespace railio::detail
