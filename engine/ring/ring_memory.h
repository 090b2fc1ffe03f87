#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "engine/ring/credit_ring.h"

namespace railio::detail {

/// A position that one side advances, and the other watches. The watcher sets a threshold before it
/// sleeps, and is woken only when the position reaches that.
class Count {
 public:
  std::uint64_t get() const { return value_.load(std::memory_order_acquire); }

  /// Says whether to wake the watcher.
  [[nodiscard]] bool set(std::uint64_t value) {
    value_.store(value);
    const std::uint64_t threshold = threshold_.load();
    return threshold != 0 && value >= threshold && threshold_.exchange(0) != 0;
  }

  /// Asks to be woken at `value` or sooner, and gives the count as it is after that.
  std::uint64_t watch(std::uint64_t value) {
    const std::uint64_t threshold = threshold_.load();
    if (threshold == 0 || value < threshold) threshold_.store(value);
    return value_.load();
  }

 private:
  // Apart by two cache lines, since processors fetch them in pairs.
  alignas(128) std::atomic<std::uint64_t> value_;
  alignas(128) std::atomic<std::uint64_t> threshold_;
};

/// All zeros at the start.
struct RingCounts {
  Count committed;
  Count released;
  /// Where the latest gap starts, so that a Relay can skip it. No earlier one can be uncredited. It
  /// is set before `committed`.
  alignas(128) std::atomic<std::uint64_t> gap;
};

static_assert(std::atomic<std::uint64_t>::is_always_lock_free, "counts may lie in shared memory");

struct RingView {
  RingCounts* counts = nullptr;
  std::byte* bytes = nullptr;
};

/// The two rings of one end. In shared memory, each end's outbound ring is the other's inbound one.
/// Otherwise each end has its own, and a Relay mirrors them.
struct RingPair {
  static std::size_t bytes_for(Geometry geometry);
  /// Over zeroed memory of that size, which starts on a page.
  static RingPair over(std::shared_ptr<std::byte> memory, Geometry geometry, bool dialler);
  /// In memory of this process alone, which costs nothing until it is used.
  static Result<RingPair> allocate(Geometry geometry);

  std::shared_ptr<std::byte> memory;
  Geometry geometry;
  RingView outbound;
  RingView inbound;
};

}  // namespace railio::detail
