#include "railio/integers.h"

#include <algorithm>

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
      widen<std::int64_t>(values, signed_, out);
  }
  if (!signed_) return std::nullopt;
  const auto negative = std::ranges::find_if(out, [](std::uint64_t v) { return v >> 63U != 0; });
  if (negative == out.end()) return std::nullopt;
  return negative - out.begin();
}

}  // namespace railio
