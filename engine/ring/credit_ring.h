#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>

#include "engine/base/ring.h"
#include "railio/error.h"

/// The credit ring, as a pure state machine. A position counts the ring's bytes from its start, and
/// never wraps. The writer learns how far the reader has released, and the reader how far the
/// writer has committed; how those counts and the bytes travel is up to a carrier.
namespace railio::detail {

/// Starts each record, on a multiple of its own size.
struct RecordHeader {
  /// As a size: the rest of this lap is unused, since the next message would not fit in it.
  static constexpr std::uint32_t gap = 0xffffffff;

  std::uint32_t size = 0;
  /// The low half of its own position, so that what is left from an earlier lap cannot pass.
  std::uint32_t position = 0;
};

constexpr std::uint64_t record_bytes(std::uint64_t size) {
  constexpr std::uint64_t unit = sizeof(RecordHeader);
  return unit + (size + unit - 1) / unit * unit;
}

struct Geometry {
  std::uint64_t ring_bytes = 0;
  std::uint64_t max_message = 0;

  Status check() const;
  /// With room for two headers, so that an empty ring takes the longest message wherever it stands.
  constexpr std::uint64_t capacity() const { return 2 * record_bytes(ring_bytes / 2); }

  bool operator==(const Geometry&) const = default;
};

class RingWriter {
 public:
  RingWriter(std::byte* bytes, Geometry geometry) : bytes_(bytes), capacity_(geometry.capacity()) {}

  std::uint64_t committed() const { return committed_; }
  /// Where the latest gap starts. Only that one can be uncredited.
  std::uint64_t gap() const { return gap_; }

  /// False for a count that goes back, or past what was committed.
  [[nodiscard]] bool credit(std::uint64_t released) {
    if (released < released_ || released > committed_) return false;
    released_ = released;
    return true;
  }
  bool fits(std::size_t size) const { return end_of(size) <= released_ + capacity_; }
  /// For a size that does not fit: the credit with which it will.
  std::uint64_t credit_for(std::size_t size) const { return end_of(size) - capacity_; }

  /// Where a message of this size goes, which fits.
  std::byte* place(std::size_t size) const {
    return bytes_ + (wraps(size) ? 0 : offset_) + sizeof(RecordHeader);
  }
  /// A place `distance` further on, if the reader has given it back, and otherwise null.
  const std::byte* free_ahead(std::uint64_t distance) const {
    const bool is_free = committed_ + 2 * distance <= released_ + capacity_;
    return is_free && offset_ + distance < capacity_ ? bytes_ + offset_ + distance : nullptr;
  }
  /// Sends the first `size` bytes at place(`placed`).
  void commit(std::size_t placed, std::size_t size);

 private:
  bool wraps(std::size_t size) const { return offset_ + record_bytes(size) > capacity_; }
  std::uint64_t end_of(std::size_t size) const {
    return committed_ + (wraps(size) ? capacity_ - offset_ : 0) + record_bytes(size);
  }
  void add_record(std::uint32_t size, std::uint64_t bytes);

  std::byte* const bytes_;
  const std::uint64_t capacity_;
  std::uint64_t committed_ = 0;
  std::uint64_t offset_ = 0;
  std::uint64_t released_ = 0;
  std::uint64_t gap_ = 0;
};

/// It trusts nothing in the ring, which the peer may change at any time.
class RingReader {
 public:
  struct Record {
    std::span<const std::byte> data;
    std::uint64_t number = 0;
  };

  RingReader(const std::byte* bytes, Geometry geometry)
      : bytes_(bytes), capacity_(geometry.capacity()), max_message_(geometry.max_message) {}

  std::uint64_t arrived() const { return arrived_; }
  std::uint64_t taken() const { return taken_; }
  /// Where the next header will be.
  const std::byte* next_header() const { return bytes_ + offset_; }
  /// The end of the released prefix.
  std::uint64_t released() const { return released_; }
  /// What the writer has done that cannot be, or null. Nothing is ready after that.
  const char* fault() const { return fault_; }

  /// The bytes before `committed` are in place. They may end within a record.
  void arrive(std::uint64_t committed);
  /// Whether the next message is there, whole.
  bool ready() { return next_.bytes != 0 || (taken_ != arrived_ && find_next()); }
  /// When ready().
  Record take();
  /// Once for each record, in any order.
  void release(std::uint64_t number);

 private:
  struct Next {
    std::uint64_t offset = 0;
    std::uint32_t size = 0;
    /// With the gap before it. 0 until it is known.
    std::uint32_t bytes = 0;
  };
  /// A record's bytes are even, so the lowest bit is free to say that it is released.
  static constexpr std::uint32_t released_bit = 1;

  bool find_next();
  /// Its size, or none if it has not arrived or cannot be.
  std::optional<std::uint32_t> read_header(std::uint64_t position, std::uint64_t offset);

  const std::byte* const bytes_;
  const std::uint64_t capacity_;
  const std::uint64_t max_message_;
  std::uint64_t arrived_ = 0;
  std::uint64_t taken_ = 0;
  std::uint64_t offset_ = 0;
  std::uint64_t released_ = 0;
  Next next_;
  /// The bytes of each record after the released prefix; no more than the ring has headers.
  Ring<std::uint32_t> held_;
  const char* fault_ = nullptr;
};

// These run for each message, and a call would cost as much as their work.

inline void RingWriter::commit(std::size_t placed, std::size_t size) {
  if (wraps(placed)) [[unlikely]] {
    gap_ = committed_;
    add_record(RecordHeader::gap, capacity_ - offset_);
  }
  add_record(static_cast<std::uint32_t>(size), record_bytes(size));
}

inline void RingWriter::add_record(std::uint32_t size, std::uint64_t bytes) {
  const RecordHeader header{size, static_cast<std::uint32_t>(committed_)};
  std::byte* const at = bytes_ + offset_;
  committed_ += bytes;
  offset_ = offset_ + bytes == capacity_ ? 0 : offset_ + bytes;
  std::memcpy(at, &header, sizeof header);
}

inline void RingReader::arrive(std::uint64_t committed) {
  if (committed < arrived_ || committed > released_ + capacity_) [[unlikely]] {
    fault_ = "its position in the ring goes back, or past its credit";
  } else {
    arrived_ = committed;
  }
}

inline std::optional<std::uint32_t> RingReader::read_header(std::uint64_t position,
                                                            std::uint64_t offset) {
  if (fault_ != nullptr || arrived_ < position + sizeof(RecordHeader)) return std::nullopt;
  // Exactly once, so that what is checked is what is used.
  const auto [size, stamp] = std::bit_cast<RecordHeader>(
      std::uint64_t{*reinterpret_cast<const volatile std::uint64_t*>(bytes_ + offset)});
  const bool fits = size == RecordHeader::gap
                        ? offset != 0
                        : size <= max_message_ && offset + record_bytes(size) <= capacity_;
  const bool in_place = stamp == static_cast<std::uint32_t>(position);
  if (fits && in_place) [[likely]]
    return size;
  fault_ = in_place ? "a message has an impossible length" : "a message is not where it should be";
  return std::nullopt;
}

inline bool RingReader::find_next() {
  std::uint64_t position = taken_;
  std::uint64_t offset = offset_;
  std::optional<std::uint32_t> size = read_header(position, offset);
  if (size == RecordHeader::gap) [[unlikely]] {
    position += capacity_ - std::exchange(offset, 0);
    size = read_header(position, offset);
  }
  if (!size || position + record_bytes(*size) > arrived_) return false;
  next_ = {offset, *size, static_cast<std::uint32_t>(position + record_bytes(*size) - taken_)};
  return true;
}

inline RingReader::Record RingReader::take() {
  const Next next = next_;
  const std::uint64_t end = next.offset + record_bytes(next.size);
  next_.bytes = 0;
  taken_ += next.bytes;
  offset_ = end == capacity_ ? 0 : end;
  held_.push(next.bytes);
  return {{bytes_ + next.offset + sizeof(RecordHeader), next.size}, held_.tail() - 1};
}

inline void RingReader::release(std::uint64_t number) {
  if (number != held_.head()) {
    held_[number] |= released_bit;
    return;
  }
  do {
    released_ += held_.front() & ~released_bit;
    held_.pop();
  } while (!held_.empty() && (held_.front() & released_bit) != 0);
}

}  // namespace railio::detail
