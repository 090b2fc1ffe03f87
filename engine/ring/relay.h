#pragma once

#include <cstdint>
#include <span>

#include "engine/base/time.h"
#include "engine/ring/ring_memory.h"

namespace railio::detail {

/// The protocol that mirrors each end's outbound ring into the other's inbound one: which bytes go
/// next, when credit is due, and whether the peer's claims are valid. It does no I/O.
class Relay {
 public:
  /// Credit travels as this many bits of the released position, in units of a header. That tells
  /// apart all the positions within the largest ring.
  static constexpr unsigned credit_bits = 28;

  /// Bytes of the outbound ring, which go to the same offset in the peer's inbound one.
  struct Piece {
    std::uint64_t offset = 0;
    std::uint32_t bytes = 0;
    /// It ends with the header of a gap, and the rest of the lap does not travel.
    bool skips = false;
  };

  /// The peer has everything before `peer_arrived`, which may be anywhere within a record.
  static Result<Relay> resume(RingPair rings, std::uint64_t peer_arrived);

  // Towards the peer.
  /// Empty if there is nothing to send.
  Piece next_piece(std::uint64_t longest) const;
  std::byte* source_of(Piece piece) const { return rings_.outbound.bytes + piece.offset; }
  void sent(Piece piece) { sent_ = after(sent_, piece.bytes, piece.skips); }
  /// Whether credit should go even with no bytes to ride on.
  bool owes_credit(TimePoint now);
  std::uint32_t give_credit();

  // From the peer.
  Status take_credit(std::uint32_t credit);
  /// Where its next piece goes.
  Result<std::span<std::byte>> admit(std::uint32_t bytes, bool skips) const;
  /// So many more bytes of an admitted piece are in place. `skips` goes with the last of them.
  void arrive(std::uint32_t bytes, bool skips);

  /// Asks to be woken when there is something to send. False if there is already.
  bool await_bytes() { return rings_.outbound.counts->committed.watch(sent_ + 1) <= sent_; }
  bool await_release();
  /// When owes_credit() will be true.
  TimePoint due() const { return credit_due_; }

 private:
  Relay(RingPair rings, std::uint64_t sent);

  std::uint64_t after(std::uint64_t position, std::uint32_t bytes, bool skips) const;
  std::uint64_t urgent_credit() const { return given_ + capacity_ / 8; }

  RingPair rings_;
  std::uint64_t capacity_;
  std::uint64_t sent_;
  std::uint64_t arrived_;
  std::uint64_t given_ = 0;
  /// The last driver's last credit may be lost, so the first is due at once.
  TimePoint credit_due_{};
};

}  // namespace railio::detail
