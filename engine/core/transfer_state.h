#pragma once

#include <memory>
#include <optional>

#include "engine/core/outcome.h"
#include "engine/lanes/chunk.h"
#include "engine/runtime/timers.h"

namespace railio::detail {

class PeerState;
struct SessionState;

/// Guarded by the engine's lock, but for `job`.
struct TransferState : Outcome, std::enable_shared_from_this<TransferState> {
  enum class Note : std::uint8_t {
    none,     ///< It has no notification, or that has been dealt with.
    due,      ///< It follows once every byte is visible.
    riding,   ///< It goes with the next chunk.
    on_lane,  ///< It has gone with a chunk.
    asked,    ///< It has gone over the control connection, and the answer is awaited.
  };

  Job job;
  std::shared_ptr<PeerState> peer;
  /// Null for a notification alone.
  std::shared_ptr<SessionState> session;
  std::optional<std::uint64_t> tag;
  /// Until it has fired.
  std::unique_ptr<GpuEvent> gate;
  /// The deadline, and once it is stopping, the limit on that.
  Timers::Id timer;

  Note note = Note::none;
  std::uint64_t note_number = 0;
  /// For a notification alone that reports a failure.
  std::optional<Error> note_error;

  std::uint64_t chunk_bytes = 0;
  std::uint64_t handed_out = 0;
  /// Chunks on lanes, and the lane queues that list it.
  std::size_t in_flight = 0;
  std::size_t queued_on = 0;

  /// Why it was told to stop. It may still succeed, if all of it was under way.
  std::optional<Error> stopped;
  /// Why it cannot succeed.
  std::optional<Error> failure;

  bool wants_lane() const {
    return !done() && !failure && (handed_out < job.plan.bytes || note == Note::riding);
  }
};

}  // namespace railio::detail
