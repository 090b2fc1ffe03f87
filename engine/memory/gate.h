#pragma once

#include <atomic>
#include <cstdint>

namespace railio::detail {

/// Lets lanes into the memory of a region or under a lease, for one copy at a time, until it is
/// sealed. Safe from any thread.
class Gate {
 public:
  bool enter() {
    if ((state_.fetch_add(1) & sealed) == 0) return true;
    leave();
    return false;
  }
  void leave() { state_.fetch_sub(1); }
  void seal() { state_.fetch_or(sealed); }
  bool is_sealed() const { return (state_.load() & sealed) != 0; }
  /// Sealed, with nobody inside.
  bool is_drained() const { return state_.load() == sealed; }

 private:
  static constexpr std::uint64_t sealed = std::uint64_t{1} << 63U;
  std::atomic<std::uint64_t> state_ = 0;
};

}  // namespace railio::detail
