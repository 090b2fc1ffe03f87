#pragma once

#include <algorithm>
#include <optional>

#include "engine/base/bytes.h"
#include "engine/base/cpu.h"
#include "engine/ring/ring_memory.h"
#include "railio/types.h"

/// The two ends of a credit ring. One thread uses each at a time.
namespace railio::detail {

inline constexpr std::size_t prefetch_distance = 16 * cache_line_bytes;

class Producer {
 public:
  explicit Producer(const RingPair& rings)
      : counts_(*rings.outbound.counts),
        bytes_(rings.outbound.bytes),
        capacity_(rings.geometry.capacity()) {}

  std::uint64_t committed() const { return committed_; }
  /// The reader's protocol violation, or null.
  const char* fault() const { return fault_.text(); }

  /// The count is read only when the last one is used up, so its cache line stays with the reader.
  bool has_room(std::size_t size) { return fits(size) || fits_with(counts_.released.get(), size); }
  /// The same. If there is no room, the reader will wake this end when there is.
  bool await_room(std::size_t size) {
    return has_room(size) || fits_with(counts_.released.watch(end_of(size) - capacity_), size);
  }

  // These need room, and the reader sees nothing of them until publish().
  /// Where a message of this size goes.
  std::byte* place(std::size_t size) const {
    return bytes_ + (wraps(size) ? 0 : offset_) + sizeof(RecordHeader);
  }
  /// Sends the first `size` bytes at place(`placed`).
  void commit(std::size_t placed, std::size_t size) {
    if (wraps(placed)) [[unlikely]] {
      counts_.gap.store(committed_, std::memory_order_relaxed);
      add_record(RecordHeader::gap, capacity_ - offset_);
    }
    add_record(static_cast<std::uint32_t>(size), record_bytes(size));
  }
  void add(ByteView message) {
    std::byte* const to = place(message.size());
    commit(message.size(), message.size());
    copy_bytes(message, to);
    // Each message ends in a barrier, which would wait for these lines to leave the reader's cache.
    const bool is_released = committed_ + 2 * prefetch_distance <= released_ + capacity_;
    if (is_released && offset_ + prefetch_distance < capacity_) {
      prefetch_for_writing(bytes_ + offset_ + prefetch_distance);
      prefetch_for_writing(bytes_ + offset_ + prefetch_distance + cache_line_bytes);
    }
  }

  /// Says whether to wake the reader.
  [[nodiscard]] bool publish() { return counts_.committed.set(committed_); }

 private:
  bool wraps(std::size_t size) const { return offset_ + record_bytes(size) > capacity_; }
  std::uint64_t end_of(std::size_t size) const {
    return committed_ + (wraps(size) ? capacity_ - offset_ : 0) + record_bytes(size);
  }
  bool fits(std::size_t size) const { return end_of(size) <= released_ + capacity_; }

  bool fits_with(std::uint64_t released, std::size_t size) {
    if (released < released_ || released > committed_) [[unlikely]] {
      fault_.set("credit {} goes back from {}, or past what was sent", released, released_);
    } else {
      released_ = released;
    }
    return fits(size);
  }

  void add_record(std::uint32_t size, std::uint64_t bytes) {
    const RecordHeader header{size, static_cast<std::uint32_t>(committed_)};
    std::byte* const at = bytes_ + offset_;
    committed_ += bytes;
    offset_ = offset_ + bytes == capacity_ ? 0 : offset_ + bytes;
    std::memcpy(at, &header, sizeof header);
  }

  RingCounts& counts_;
  std::byte* const bytes_;
  const std::uint64_t capacity_;
  std::uint64_t committed_ = 0;
  std::uint64_t offset_ = 0;
  std::uint64_t released_ = 0;
  RingFault fault_;
};

class Consumer {
 public:
  using Record = RingReader::Record;

  explicit Consumer(const RingPair& rings)
      : counts_(*rings.inbound.counts), reader_(rings.inbound.bytes, rings.geometry) {}

  std::uint64_t arrived() const { return reader_.arrived(); }
  std::uint64_t taken() const { return reader_.taken(); }
  const char* fault() const { return reader_.fault(); }

  /// Whether a message is ready by the count as it was last read.
  bool is_known() { return begun_ || reader_.ready(); }
  bool ready() { return is_known() || ready_with(counts_.committed.get()); }
  /// The same, for a caller that takes messages.
  /// Each read of the count takes its cache line from the writer, which stalls for longer than
  /// several messages take. So a reader that is close behind a busy writer lets it get ahead first.
  bool ready_with_backoff() {
    if (is_known()) [[likely]]
      return true;
    constexpr std::uint64_t enough_for_a_poll = 128;
    const std::uint64_t since_last_poll = std::exchange(taken_since_poll_, 0);
    if (since_last_poll > 1 && since_last_poll < enough_for_a_poll) spin_briefly();
    return ready();
  }
  /// As ready(), and if it is not, the writer will wake this end when more arrives.
  bool await() {
    while (!ready()) {
      const std::uint64_t known = arrived();
      if (fault() != nullptr || counts_.committed.watch(known + 1) == known) return false;
    }
    return true;
  }

  /// When ready(). Of a message that read() has begun, it gives the rest.
  Record take() {
    if (begun_) [[unlikely]]
      return *std::exchange(begun_, std::nullopt);
    ++taken_since_poll_;
    if (arrived() - taken() > 2 * prefetch_distance) {
      __builtin_prefetch(reader_.next_header() + prefetch_distance);
      __builtin_prefetch(reader_.next_header() + prefetch_distance + cache_line_bytes);
    }
    return reader_.take();
  }
  void release(std::uint64_t number) { reader_.release(number); }

  /// Copies what has arrived, as one stream, and releases it.
  std::size_t read(std::span<std::byte> into) {
    std::size_t done = 0;
    while (done < into.size() && ready()) {
      const Record record = take();
      const std::size_t count = std::min(record.size, into.size() - done);
      copy_bytes({record.start, count}, into.data() + done);
      done += count;
      if (count < record.size) {
        begun_ = {record.start + count, record.size - count, record.number};
      } else {
        release(record.number);
      }
    }
    return done;
  }

  /// Gives the writer credit for what has been released. Says whether to wake the writer.
  [[nodiscard]] bool publish() {
    return std::exchange(published_, reader_.released()) != reader_.released() &&
           counts_.released.set(published_);
  }

 private:
  bool ready_with(std::uint64_t committed) {
    if (committed == arrived()) {
      // So that the next message's bytes come along with its count, and not after it.
      __builtin_prefetch(reader_.next_header());
      __builtin_prefetch(reader_.next_header() + cache_line_bytes);
      return false;
    }
    reader_.arrive(committed);
    return reader_.ready();
  }

  RingCounts& counts_;
  RingReader reader_;
  std::optional<Record> begun_;
  std::uint64_t published_ = 0;
  std::uint64_t taken_since_poll_ = 0;
};

}  // namespace railio::detail
