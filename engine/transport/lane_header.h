#pragma once

#include <bit>
#include <cstring>

#include "engine/base/errors.h"
#include "railio/lane.h"

namespace railio::detail {

/// Why a chunk did not go through.
struct ChunkError : Error {
  ChunkError(Error error = {}, bool claim_first = false)
      : Error(std::move(error)), must_claim(claim_first) {}

  /// Its lease waits for the owner's GPU work. The sender has to claim the lease, and send it
  /// again.
  bool must_claim;
  /// Of the file of this engine's that it is about, if any. It is for no peer.
  std::string path{};
};

template <class T = void>
using ChunkResult = tl::expected<T, ChunkError>;

/// Starts every frame on the packed path and every message on the direct path.
struct LaneHeader {
  enum class Kind : std::uint8_t {
    write = 1,   ///< Layout, notification, payload.
    read = 2,    ///< Layout.
    data = 3,    ///< The payload that a read asked for. Its `done` follows.
    done = 4,    ///< Answers a write, a read or a marker, in order. An error's text follows.
    marker = 5,  ///< Asks for a `done` once the writes before it are visible. Notification.
    // The mapped path. A `done` answers each.
    copy = 6,   ///< A write, with both sides' layouts and no payload.
    check = 7,  ///< Follows a read, and asks whether its regions and its lease still stand.
    // Slots. A `write` or a `read` then stands for the frame in the oldest one that is lent.
    borrow = 8,
    lent = 9,      ///< Answers that, with the slots' numbers as its text.
    served = 10,   ///< Answers a `write` or a `read`, in order, as a `done` would.
    release = 11,  ///< Gives back the oldest slots that have served reads.
    released = 12,
    waiting = 13,  ///< On a stream: the next answer waits for a disk, and the lane is sound.
  };

  static constexpr std::uint8_t must_claim = 0x80;
  /// A stream's request has its transfer's last byte.
  static constexpr std::uint8_t ends_transfer = 1;
  /// A write is answered only once its files are synced.
  static constexpr std::uint8_t durable = 2;

  Kind kind{};
  /// In an answer: an ErrorCode, `must_claim`, or 0. In `borrow`: a MemoryKind. In a `write`, a
  /// `read` or a `copy`: the bits `ends_transfer` and `durable`.
  std::uint8_t code = 0;
  /// A notification's payload, or an error's text.
  std::uint16_t text_bytes = 0;
  std::uint32_t generation = 0;
  /// Counts a lane's requests, and wraps. An answer repeats it.
  std::uint32_t sequence = 0;
  std::uint32_t layout_bytes = 0;
  std::uint64_t transfer = 0;
  /// 0 for none.
  std::uint64_t lease = 0;
  /// The number of the notification that this carries, or 0.
  std::uint64_t notification = 0;
  /// The payload's bytes; in a marker, one bit for each of the target's GPUs that was written to.
  /// In `borrow` and `release`, a count of slots.
  std::uint64_t value = 0;

  static LaneHeader from(ByteView bytes) {
    LaneHeader header;
    std::memcpy(&header, bytes.data(), sizeof header);
    return header;
  }

  ByteView bytes() const { return std::as_bytes(std::span(this, 1)); }

  bool is_durable() const { return (code & durable) != 0; }
  /// The error that an answer reports.
  std::optional<ChunkError> error(ByteView text) const {
    const std::optional<Error> stated = peer_error(code, as_text(text));
    return stated ? std::optional(ChunkError(*stated, code == must_claim)) : std::nullopt;
  }

  /// The `done` that answers this request, without its text.
  LaneHeader answer(const std::optional<ChunkError>& error) const {
    const auto refusal = static_cast<std::uint8_t>(error ? error->code : ErrorCode{});
    return {.kind = Kind::done,
            .code = error && error->must_claim ? must_claim : refusal,
            .generation = generation,
            .sequence = sequence,
            .transfer = transfer,
            .lease = lease};
  }
};

static_assert(sizeof(LaneHeader) == 48 && std::has_unique_object_representations_v<LaneHeader>);
static_assert(std::endian::native == std::endian::little, "the wire is little-endian");

/// The longest text that goes down a lane. A longer notification takes the control connection.
inline constexpr std::size_t direct_text_bytes = LaneMessage::capacity - sizeof(LaneHeader);
inline constexpr std::size_t packed_text_bytes = 4096;
inline constexpr std::uint64_t max_slots_in_a_loan = direct_text_bytes / sizeof(std::uint32_t);

inline tl::unexpected<Error> stall_error(Seconds silence) {
  return fail(
      ErrorCode::device,
      "nothing has moved for {:.0f} ms, which is far beyond its usual rate; check the cable, the "
      "switches and flow control",
      silence.count() * 1e3);
}

}  // namespace railio::detail
