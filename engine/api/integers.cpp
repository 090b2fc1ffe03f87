#include <algorithm>
#include <cstring>
#include <numeric>

#include "railio/integers.h"

namespace railio {
namespace {

template <class Signed>
void widen(const void* values, bool is_signed, std::span<std::uint64_t> out) {
  if (is_signed) {
    std::copy_n(static_cast<const Signed*>(values), out.size(), out.begin());
  } else {
    std::copy_n(static_cast<const std::make_unsigned_t<Signed>*>(values), out.size(), out.begin());
  }
}

}  // namespace

std::optional<std::size_t> Integers::copy_to(std::span<std::uint64_t> out) const {
  out = out.first(std::min(out.size(), size_));
  if (out.empty()) return std::nullopt;
  const void* values = viewed_;
  if (values == nullptr) values = owned_.empty() ? &single_ : owned_.data();
  switch (width_) {
    case 1:
      widen<std::int8_t>(values, signed_, out);
      break;
    case 2:
      widen<std::int16_t>(values, signed_, out);
      break;
    case 4:
      widen<std::int32_t>(values, signed_, out);
      break;
    default:
      std::memcpy(out.data(), values, out.size_bytes());
  }
  const auto is_negative = [](std::uint64_t value) { return value >> 63U != 0; };
  // This pass has no branch, and is several times faster than the search.
  if (!signed_ || !is_negative(std::reduce(out.begin(), out.end(), 0UL, std::bit_or())))
    return std::nullopt;
  return std::ranges::find_if(out, is_negative) - out.begin();
}

}  // namespace railio
