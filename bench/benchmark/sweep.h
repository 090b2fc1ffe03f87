#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "benchmark/initiator.h"
#include "command/common/settings.h"

namespace railio::bench {

using Values = std::vector<std::uint64_t>;

/// From "4k", "1,2,8" or "256..1M", which doubles. Throws Failure at anything else.
Values parse_values(std::string_view text, std::uint64_t least);

/// The flags that take several values. One that was not given has none.
struct Sweep {
  Values page_size, pages, depth, threads, workers, qps, nic_count;
  // 0 where not given.
  std::uint64_t regions = 0;
  std::uint64_t transfers = 0;
};

/// One measurement that is to be made.
struct Point {
  Workload workload{};
  Schedule schedule{};
  /// Engine options, on top of those of the command line.
  Settings initiator{};
  Settings target{};
};

/// Every combination, as variations of `base`.
std::vector<Point> points_of(const Sweep& sweep, const Point& base);

}  // namespace railio::bench
