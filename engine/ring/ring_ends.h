#pragma once

#include <algorithm>
#include <optional>

#include "engine/base/bytes.h"
#include "engine/base/cpu.h"
#include "engine/ring/ring_memory.h"
#include "railio/types.h"

/// The writer and the reader, joined to a ring's counts. One thread uses each at a time.
namespace railio::detail {

inline constexpr std::size_t prefetch_distance = 16 * cache_line_bytes;

class Producer {
 public:
  explicit Producer(const RingPair& rings)
      : counts_(*rings.outbound.counts),
        writer_(rings.outbound.bytes, rings.geometry),
        piece_bytes_(std::min({rings.geometry.max_message, rings.geometry.ring_bytes / 4,
                               std::uint64_t{64} << 10U})) {}

  std::uint64_t committed() const { return writer_.committed(); }
  /// What the reader has done that cannot be, or null.
  const char* fault() const { return fault_; }

  /// The count is read only when the last one is used up, so its cache line stays with the reader.
  bool has_room(std::size_t size) {
    return writer_.fits(size) || fits_with(counts_.released.get(), size);
  }
  /// The same, and if there is none, the bell will ring when there is.
  bool await_room(std::size_t size) {
    return has_room(size) || fits_with(counts_.released.watch(writer_.credit_for(size)), size);
  }

  // These need room, and the reader sees nothing of them until publish().
  std::byte* place(std::size_t size) const { return writer_.place(size); }
  void commit(std::size_t placed, std::size_t size) { writer_.commit(placed, size); }
  void add(ByteView message) {
    std::byte* const to = place(message.size());
    commit(message.size(), message.size());
    copy_bytes(message, to);
    // Each message ends in a barrier, which would wait for these lines to leave the reader's cache.
    if (const std::byte* ahead = writer_.free_ahead(prefetch_distance)) {
      prefetch_for_writing(ahead);
      prefetch_for_writing(ahead + cache_line_bytes);
    }
  }

  /// How much of a byte stream goes into one message: little enough for both ends to work at once.
  std::size_t piece_of(std::size_t bytes) const { return std::min(bytes, piece_bytes_); }

  /// Says whether to ring the bell.
  [[nodiscard]] bool publish() {
    counts_.gap.store(writer_.gap(), std::memory_order_relaxed);
    return counts_.committed.set(writer_.committed());
  }

 private:
  bool fits_with(std::uint64_t released, std::size_t size) {
    if (!writer_.credit(released)) fault_ = "its credit goes back, or past what was sent";
    return writer_.fits(size);
  }

  RingCounts& counts_;
  RingWriter writer_;
  const std::size_t piece_bytes_;
  const char* fault_ = nullptr;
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
  ///
  /// Each look at the count takes its cache line from the writer, and stalls that for longer than
  /// several messages take. So a reader that is close behind a busy writer lets it get ahead first.
  bool ready_after_lingering() {
    if (is_known()) [[likely]]
      return true;
    constexpr std::uint64_t enough_for_a_look = 128;
    const std::uint64_t since_last_look = std::exchange(taken_since_look_, 0);
    if (since_last_look > 1 && since_last_look < enough_for_a_look) linger();
    return ready();
  }
  /// As ready(), and if it is not, the bell will ring when more arrives.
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
    ++taken_since_look_;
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
      const std::size_t count = std::min(record.data.size(), into.size() - done);
      copy_bytes(record.data.first(count), into.data() + done);
      done += count;
      if (count < record.data.size()) {
        begun_ = {record.data.subspan(count), record.number};
      } else {
        release(record.number);
      }
    }
    return done;
  }

  /// Gives the writer credit for what has been released. Says whether to ring the bell.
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
  std::uint64_t taken_since_look_ = 0;
};

}  // namespace railio::detail
