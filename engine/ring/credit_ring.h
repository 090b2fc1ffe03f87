#pragma once

#include <cstddef>
#include <cstdint>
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
  struct Held {
    std::uint32_t bytes : 31;
    bool released : 1;
  };

  bool find_next();
  bool read_header(std::uint64_t position, std::uint64_t offset, std::uint32_t& size);

  const std::byte* const bytes_;
  const std::uint64_t capacity_;
  const std::uint64_t max_message_;
  std::uint64_t arrived_ = 0;
  std::uint64_t taken_ = 0;
  std::uint64_t offset_ = 0;
  std::uint64_t released_ = 0;
  Next next_;
  /// No longer than the ring has headers.
  Ring<Held> held_;
  const char* fault_ = nullptr;
};

}  // namespace railio::detail
