#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace railio::detail {

/// The positions of `values`, by rising value. Those that are less than `resolution` apart may come
/// in either order. It takes a few nanoseconds for each, where comparing would take tens.
std::vector<std::uint64_t> order_of(std::span<const std::uint64_t> values,
                                    std::uint64_t resolution);

}  // namespace railio::detail
