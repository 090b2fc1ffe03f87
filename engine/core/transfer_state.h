#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "engine/core/outcome.h"
#include "engine/core/transfer_meter.h"
#include "engine/lanes/chunk.h"
#include "engine/runtime/timers.h"

namespace railio::detail {

class PeerState;
struct SessionState;

/// Guarded by the engine's lock, but for `job`.
struct TransferState : Outcome, std::enable_shared_from_this<TransferState> {
  enum class Note : std::uint8_t {
    none,      ///< It has no notification, or that has been dealt with.
    due,       ///< It follows once every byte is visible.
    riding,    ///< It goes with the next chunk.
    on_lane,   ///< It has gone with a chunk.
    in_doubt,  ///< That chunk's lane has closed, and the peer has been asked whether it arrived.
    asked,     ///< It has gone over the control connection, and the answer is awaited.
  };

  enum class AtomicStep : std::uint8_t { none, due, sent, executed };

  /// What Peer::renew() sends in a notification's place.
  struct Renewal {
    std::vector<std::uint64_t> leases;
    Seconds ttl{};
  };

  Job job;
  /// Null once the peer has nothing of it left to answer.
  std::shared_ptr<PeerState> peer;
  /// Null for a notification or a renewal alone, and once it is final.
  std::shared_ptr<SessionState> session;
  std::optional<std::uint64_t> tag;
  TimePoint deadline = never;
  /// Until it has fired.
  std::unique_ptr<GpuEvent> after;
  /// The deadline, and once it is stopping, the limit on that.
  Timers::Id timer;
  TransferRecord record;

  Note note = Note::none;
  std::uint64_t note_number = 0;
  /// The count that its notification states for the lease, or 0.
  std::uint32_t expect = 0;
  /// It has been held against the scope of its lease.
  bool is_within_lease = false;
  /// For a notification alone that reports a failure.
  std::optional<Error> note_error;
  std::unique_ptr<Renewal> renewal;
  /// It stays once the transfer is final, for its result.
  std::unique_ptr<AtomicOp> atomic;
  /// `sent` is for the owner's CPU. On a lane, it counts in `in_flight`.
  AtomicStep atomic_step = AtomicStep::none;

  /// On the lanes that it is queued on. With `maps`, those are for the pairs that are not mapped.
  Path path = Path::direct;
  bool maps = false;
  std::uint64_t chunk_bytes = 0;
  std::uint64_t handed_out = 0;
  /// What was handed out, and has to be again.
  std::vector<Range> lost;
  std::uint64_t lost_bytes = 0;
  /// Chunks on lanes, and those of them whose lanes are closed at our end.
  std::size_t in_flight = 0;
  std::size_t unfenced = 0;
  /// Whether lanes have it in their queues. Without this, they drop it.
  bool queued = false;
  /// The lanes that have broken on it since a chunk of it last arrived.
  unsigned strikes = 0;
  /// For Note::in_doubt: the bytes that its notification went with.
  Range doubted;

  /// Why it was told to stop. It may still succeed, if all of it was under way.
  std::optional<Error> stopped;
  /// Why it cannot succeed.
  std::optional<Error> failure;
  /// It is stopped, and waits no longer for the peer.
  bool out_of_time = false;
  /// It counts among its peer's AbandonedTransfers, and whether as a write.
  bool is_abandoned = false;
  bool may_still_write = false;

  std::uint64_t bytes_left() const { return job.plan.bytes - handed_out + lost_bytes; }
  bool wants_lane() const {
    return !done() && !failure &&
           (bytes_left() > 0 || note == Note::riding || atomic_step == AtomicStep::due);
  }
  bool may_be_pulled() const { return queued && wants_lane(); }
  bool has_sent_note() const { return note >= Note::on_lane; }
  bool awaits_answer() const { return note >= Note::in_doubt || atomic_step == AtomicStep::sent; }
  bool is_under_way() const { return in_flight > 0 || awaits_answer(); }
};

}  // namespace railio::detail
