#pragma once

#include <cstring>

#include "railio/types.h"

namespace railio::detail {

/// Gives the end of the copy. GCC 12's std::ranges::copy takes constant bytes one at a time.
inline std::byte* copy_bytes(ByteView from, std::byte* to) {
  if (!from.empty()) std::memcpy(to, from.data(), from.size());
  return to + from.size();
}

}  // namespace railio::detail
