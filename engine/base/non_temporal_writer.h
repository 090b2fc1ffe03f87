#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

#include "engine/base/bytes.h"
#include "engine/base/cpu.h"

namespace railio::detail {

/// Writes consecutive bytes with non-temporal stores, a cache line at a time. They are all written,
/// and ordered before later stores, once it is destroyed.
class NonTemporalWriter {
 public:
#if defined(__x86_64__)
  static constexpr bool is_supported = true;
#else
  static constexpr bool is_supported = false;
#endif

  explicit NonTemporalWriter(std::byte* start) : next_(start) {}
  NonTemporalWriter(const NonTemporalWriter&) = delete;
  NonTemporalWriter& operator=(const NonTemporalWriter&) = delete;

  ~NonTemporalWriter() {
    copy_bytes(std::span(line_).first(held_), next_);
    fence();
  }

  void append(ByteView bytes) {
    const auto take = [&](std::size_t most) {
      const ByteView taken = bytes.first(std::min(most, bytes.size()));
      bytes = bytes.subspan(taken.size());
      return taken;
    };
    if (const auto into = reinterpret_cast<std::uintptr_t>(next_) % cache_line_bytes; into > 0) {
      next_ = copy_bytes(take(cache_line_bytes - into), next_);
    } else if (held_ > 0) {
      hold(take(cache_line_bytes - held_));
      if (held_ < cache_line_bytes) return;
      put_lines(line_);
      held_ = 0;
    }
    put_lines(take(bytes.size() / cache_line_bytes * cache_line_bytes));
    hold(bytes);
  }

  /// For scattered pieces, after the last of which fence() is due. Only whole lines are streamed.
  static void copy(std::byte* to, ByteView from) {
    const std::size_t head =
        std::min(-reinterpret_cast<std::uintptr_t>(to) % cache_line_bytes, from.size());
    const std::size_t tail = (from.size() - head) % cache_line_bytes;
    if (head > 0) std::memmove(to, from.data(), head);
    std::byte* const end = stream_lines(to + head, from.subspan(head, from.size() - head - tail));
    if (tail > 0) std::memmove(end, from.last(tail).data(), tail);
  }

  static void fence() {
#if defined(__x86_64__)
    _mm_sfence();
#endif
  }

 private:
  void hold(ByteView bytes) {
    copy_bytes(bytes, line_.data() + held_);
    held_ += bytes.size();
  }

  void put_lines(ByteView lines) { next_ = stream_lines(next_, lines); }

  static std::byte* stream_lines(std::byte* start, ByteView lines) {
#if defined(__x86_64__)
    auto* to = reinterpret_cast<__m128i*>(start);
    const auto* from = reinterpret_cast<const __m128i_u*>(lines.data());
    for (std::size_t i = 0; i < lines.size() / cache_line_bytes; ++i) {
#pragma GCC unroll 4
      for (int part = 0; part < 4; ++part) _mm_stream_si128(to++, _mm_loadu_si128(from++));
    }
#else
    std::memmove(start, lines.data(), lines.size());
#endif
    return start + lines.size();
  }

  std::byte* next_;
  /// The start of the line at `next_`. Storing part of a line would fetch it, or be slow.
  std::array<std::byte, cache_line_bytes> line_{};
  std::size_t held_ = 0;
};

}  // namespace railio::detail
