#pragma once

#include <cstdint>

namespace railio::detail {

/// One peer's transfers that are final for their callers, though the peer has not yet confirmed
/// that nothing of them is on its way. While a write is among them, later transfers wait, or it
/// could land on top of them.
class AbandonedTransfers {
 public:
  std::size_t size() const { return all_; }
  bool has_writes() const { return writes_ > 0; }
  bool holds_back(std::uint64_t transfer) const { return writes_ > 0 && transfer > last_free_; }

  /// `newest` is the id of the last transfer that has been submitted.
  void add(bool may_write, std::uint64_t newest) {
    ++all_;
    if (may_write && writes_++ == 0) last_free_ = newest;
  }

  void remove(bool may_write) {
    --all_;
    if (may_write) --writes_;
  }

 private:
  std::size_t all_ = 0;
  std::size_t writes_ = 0;
  std::uint64_t last_free_ = 0;
};

}  // namespace railio::detail
