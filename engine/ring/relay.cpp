#include "engine/ring/relay.h"

#include "engine/base/checked.h"
#include "engine/base/errors.h"
#include "railio/limits.h"

namespace railio::detail {
namespace {

constexpr std::uint64_t credit_unit = sizeof(RecordHeader);
constexpr std::uint32_t credit_mask = (1U << Relay::credit_bits) - 1;
static_assert(Geometry{limits::most_ring_bytes}.capacity() / credit_unit <= credit_mask);

/// A little credit waits this long for bytes to ride on, or for more credit. It cannot wait for
/// good, since it may be just what the writer lacks.
constexpr Duration credit_delay = std::chrono::milliseconds(1);

}  // namespace

Relay::Relay(RingPair rings, std::uint64_t sent)
    : rings_(std::move(rings)),
      capacity_(rings_.geometry.capacity()),
      sent_(sent),
      arrived_(rings_.inbound.counts->committed.get()) {}

Result<Relay> Relay::resume(RingPair rings, std::uint64_t peer_arrived) {
  const RingCounts& counts = *rings.outbound.counts;
  if (peer_arrived < counts.released.get() || peer_arrived > counts.committed.get())
    return protocol_error("RingToken.arrived is an impossible offset: {}", peer_arrived);
  return Relay(std::move(rings), peer_arrived);
}

std::uint64_t Relay::after(std::uint64_t position, std::uint32_t bytes, bool skips) const {
  return skips ? divide_up(position + bytes, capacity_) * capacity_ : position + bytes;
}

Relay::Piece Relay::next_piece(std::uint64_t longest) const {
  const RingCounts& counts = *rings_.outbound.counts;
  const std::uint64_t committed = counts.committed.get();
  if (committed == sent_) return {};
  const std::uint64_t offset = sent_ % capacity_;
  const std::uint64_t end = std::min(committed, sent_ + std::min(longest, capacity_ - offset));
  const std::uint64_t gap = counts.gap.load(std::memory_order_relaxed);
  const std::uint64_t gap_header_end = gap + sizeof(RecordHeader);
  const bool skips = gap != 0 && sent_ < gap_header_end && gap_header_end <= end;
  return {offset, static_cast<std::uint32_t>((skips ? gap_header_end : end) - sent_), skips};
}

bool Relay::owes_credit(TimePoint now) {
  const std::uint64_t released = rings_.inbound.counts->released.get();
  if (released != given_ && credit_due_ == never) credit_due_ = now + credit_delay;
  return released >= urgent_credit() || now >= credit_due_;
}

std::uint32_t Relay::give_credit() {
  given_ = rings_.inbound.counts->released.get();
  credit_due_ = never;
  return static_cast<std::uint32_t>(given_ / credit_unit) & credit_mask;
}

bool Relay::await_release() {
  const std::uint64_t wanted = credit_due_ == never ? given_ + 1 : urgent_credit();
  return rings_.inbound.counts->released.watch(wanted) < wanted;
}

Status Relay::take_credit(std::uint32_t credit) {
  Count& count = rings_.outbound.counts->released;
  const std::uint64_t known = count.get();
  const std::uint64_t released =
      known + ((credit - known / credit_unit) & credit_mask) * credit_unit;
  if (released > sent_)
    return protocol_error("credit {} goes back, or past the {} bytes that were sent", released,
                          sent_);
  // No wake-up is needed: waiting callers are checked after each round of the lane's driver.
  if (released != known) std::ignore = count.set(released);
  return {};
}

Result<std::span<std::byte>> Relay::admit(std::uint32_t bytes, bool skips) const {
  const std::uint64_t offset = arrived_ % capacity_;
  if (offset + bytes > capacity_ || (skips && bytes == 0) ||
      after(arrived_, bytes, skips) > rings_.inbound.counts->released.get() + capacity_) {
    return protocol_error(
        "it sent {} bytes at offset {}: past the end of the ring, or past its credit", bytes,
        offset);
  }
  return std::span(rings_.inbound.bytes + offset, bytes);
}

void Relay::arrive(std::uint32_t bytes, bool skips) {
  arrived_ = after(arrived_, bytes, skips);
  std::ignore = rings_.inbound.counts->committed.set(arrived_);
}

}  // namespace railio::detail
