#include "engine/plan/order.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <utility>

#include "engine/base/checked.h"

namespace railio::detail {
namespace {

/// The counts of a digit stay in the first-level cache.
constexpr unsigned most_digit_bits = 11;
constexpr std::size_t least_for_radix_sort = 32;

unsigned bits_of(std::uint64_t value) { return static_cast<unsigned>(std::bit_width(value)); }

/// By the `bits` bits from `first_bit` on.
void radix_sort(std::vector<std::uint64_t>& items, unsigned first_bit, unsigned bits) {
  const std::uint64_t passes = divide_up(bits, std::min(most_digit_bits, bits_of(items.size())));
  if (passes == 0) return;
  const auto digit_bits = static_cast<unsigned>(divide_up(bits, passes));
  const std::uint32_t digits = 1U << digit_bits;
  std::vector<std::uint64_t> sorted(items.size());
  std::array<std::uint32_t, 1U << most_digit_bits> places;
  for (unsigned shift = first_bit; shift < first_bit + bits; shift += digit_bits) {
    std::fill_n(places.begin(), digits, 0);
    for (const std::uint64_t item : items) ++places[item >> shift & (digits - 1)];
    for (std::uint32_t digit = 0, sum = 0; digit < digits; ++digit)
      sum += std::exchange(places[digit], sum);
    for (const std::uint64_t item : items) sorted[places[item >> shift & (digits - 1)]++] = item;
    items.swap(sorted);
  }
}

}  // namespace

std::vector<std::uint64_t> order_of(std::span<const std::uint64_t> values,
                                    std::uint64_t resolution) {
  std::vector<std::uint64_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  if (std::ranges::is_sorted(values)) return order;
  std::uint64_t least = values.front();
  std::uint64_t most = least;
  for (const std::uint64_t value : values) {
    least = std::min(least, value);
    most = std::max(most, value);
  }
  const unsigned coarseness = bits_of(resolution | 1U) - 1;
  const unsigned key_bits = bits_of((most - least) >> coarseness);
  const unsigned position_bits = bits_of(values.size());
  if (values.size() < least_for_radix_sort || key_bits + position_bits > 64) {
    std::ranges::sort(order, {}, [&](std::uint64_t position) { return values[position]; });
    return order;
  }
  for (std::size_t i = 0; i < values.size(); ++i)
    order[i] |= (values[i] - least) >> coarseness << position_bits;
  radix_sort(order, position_bits, key_bits);
  for (std::uint64_t& item : order) item &= (std::uint64_t{1} << position_bits) - 1;
  return order;
}

}  // namespace railio::detail
