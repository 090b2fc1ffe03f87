#pragma once

#include <algorithm>

#include "engine/base/checked.h"
#include "railio/lane.h"

namespace railio::detail {

/// The start of a range, as far as one key reaches. `length` fits in 32 bits.
inline GatherEntry entry_at(const RailKeys& table, std::uint64_t offset, std::uint64_t length) {
  std::size_t key = 0;
  if (table.keys.size() > 1) {
    const std::uint64_t position = table.phase + offset;
    key = position / table.span;
    length = std::min(length, table.span - position % table.span);
  }
  return {table.address + offset, static_cast<std::uint32_t>(length), table.keys[key]};
}

/// Whether the table has a key for every byte of a region of `size` bytes.
inline bool covers(const RailKeys& table, std::uint64_t size) {
  const Checked end = Checked(table.phase) + size;
  return table.span > 0 && !end.overflowed() && !(Checked(table.address) + size).overflowed() &&
         table.keys.size() >= std::max<std::uint64_t>(1, divide_up(end.value(), table.span));
}

}  // namespace railio::detail
