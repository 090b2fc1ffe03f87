#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "engine/base/checked.h"

namespace railio::detail {

inline unsigned bits_of(std::uint64_t value) {
  return static_cast<unsigned>(std::bit_width(value));
}

/// Room for unsigned keys, which it sorts in a few nanoseconds each, where comparing would take
/// tens.
template <class Key>
class RadixSorter {
 public:
  explicit RadixSorter(std::size_t count)
      : room_(std::make_unique_for_overwrite<Key[]>(2 * count)),  // NOLINT(*-avoid-c-arrays)
        keys_(room_.get(), count),
        spare_(room_.get() + count, count) {}

  std::span<Key> keys() const { return keys_; }

  /// No key has a bit from `end_bit` on. The bits below `first_bit` may be left out of order.
  void sort(unsigned first_bit, unsigned end_bit) {
    if (std::ranges::is_sorted(keys_) || first_bit >= end_bit) return;
    if (keys_.size() < 32) return std::sort(keys_.begin(), keys_.end());
    const unsigned bits = end_bit - first_bit;
    // Each digit's value writes to a page of its own, and many keys would miss the TLB.
    const unsigned widest =
        keys_.size() > 1 << 18 ? 8 : std::min(max_digit_bits, bits_of(keys_.size()));
    const std::uint64_t passes = divide_up(bits, widest);
    const auto digit_bits = static_cast<unsigned>(divide_up(bits, passes));
    for (unsigned shift = first_bit; shift < end_bit; shift += digit_bits)
      sort_by_digit(shift, 1U << digit_bits);
  }

 private:
  /// The counts of a digit stay in the first-level cache.
  static constexpr unsigned max_digit_bits = 11;

  void sort_by_digit(unsigned shift, std::uint32_t digits) {
    const auto digit_of = [=](Key key) {
      return static_cast<std::uint32_t>(key >> shift) & (digits - 1);
    };
    std::array<std::uint32_t, 1U << max_digit_bits> places;
    std::fill_n(places.begin(), digits, 0);
    for (const Key key : keys_) ++places[digit_of(key)];
    for (std::uint32_t digit = 0, sum = 0; digit < digits; ++digit)
      sum += std::exchange(places[digit], sum);
    Key* const sorted = spare_.data();
    for (const Key key : keys_) sorted[places[digit_of(key)]++] = key;
    std::swap(keys_, spare_);
  }

  /// In one allocation, which the heap then keeps for the next call.
  std::unique_ptr<Key[]> room_;  // NOLINT(*-avoid-c-arrays)
  std::span<Key> keys_;
  std::span<Key> spare_;
};

}  // namespace railio::detail
