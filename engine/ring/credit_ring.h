#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>

#include "engine/base/errors.h"
#include "engine/base/ring.h"

/// The credit ring's format, and its parser. A position counts the ring's bytes from its start, and
/// never wraps. The writer learns how far the reader has released, and the reader how far the
/// writer has committed; a ChannelDriver, or shared memory, carries those counts and the bytes.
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

/// The peer's first violation of the ring's protocol. Recording it allocates nothing.
class RingFault {
 public:
  /// Null if there is none.
  const char* text() const { return text_[0] == 0 ? nullptr : text_.data(); }
  [[gnu::cold, gnu::noinline]] void set(fmt::format_string<std::uint64_t&, std::uint64_t&> format,
                                        std::uint64_t first, std::uint64_t second) {
    if (text() == nullptr) fmt::format_to_n(text_.data(), text_.size() - 1, format, first, second);
  }

 private:
  std::array<char, 128> text_{};
};

/// The reader trusts nothing in the ring, which the peer may change at any time.
class RingReader {
 public:
  /// It has no initializers, so that an array of them for a batch is not cleared at each call.
  struct Record {
    const std::byte* start;
    std::size_t size;
    std::uint64_t number;

    std::span<const std::byte> data() const { return {start, size}; }
  };

  RingReader(const std::byte* bytes, Geometry geometry)
      : bytes_(bytes), capacity_(geometry.capacity()), max_message_(geometry.max_message) {}

  std::uint64_t arrived() const { return arrived_; }
  std::uint64_t taken() const { return taken_; }
  /// Where the next header will be.
  const std::byte* next_header() const { return bytes_ + offset_; }
  /// The end of the released prefix.
  std::uint64_t released() const { return released_; }
  /// The writer's protocol violation, or null. Nothing is ready after one.
  const char* fault() const { return fault_.text(); }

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
  /// The record's size, or none if its header has not arrived or is invalid.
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
  RingFault fault_;
};

// These run for each message, and a call would cost as much as their work.

inline void RingReader::arrive(std::uint64_t committed) {
  if (committed < arrived_ || committed > released_ + capacity_) [[unlikely]] {
    fault_.set("the committed position {} goes back from {}, or past its credit", committed,
               arrived_);
  } else {
    arrived_ = committed;
  }
}

inline std::optional<std::uint32_t> RingReader::read_header(std::uint64_t position,
                                                            std::uint64_t offset) {
  if (fault() != nullptr || arrived_ < position + sizeof(RecordHeader)) return std::nullopt;
  // Exactly once, so that what is checked is what is used.
  const auto [size, stamp] = std::bit_cast<RecordHeader>(
      std::uint64_t{*reinterpret_cast<const volatile std::uint64_t*>(bytes_ + offset)});
  const bool fits = size == RecordHeader::gap
                        ? offset != 0
                        : size <= max_message_ && offset + record_bytes(size) <= capacity_;
  if (stamp != static_cast<std::uint32_t>(position)) [[unlikely]] {
    fault_.set("a message is not where it should be: position {} is stamped {}", position, stamp);
  } else if (!fits) [[unlikely]] {
    fault_.set("a message has an impossible length: {} bytes at offset {}", size, offset);
  } else {
    return size;
  }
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
  return {bytes_ + next.offset + sizeof(RecordHeader), next.size, held_.tail() - 1};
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
