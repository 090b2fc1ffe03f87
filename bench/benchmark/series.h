#pragma once

#include <string>
#include <vector>

#include "benchmark/ranks.h"
#include "benchmark/sweep.h"
#include "command/common/json.h"

/// Several measurements in one command. Each gives a record, which docs/benchmark.md describes.
namespace railio::bench {

using Records = std::vector<Json>;

struct Series {
  Settings settings;
  /// Of a listening target. It starts further ones where a point needs other options.
  std::string endpoint;
  std::vector<Point> points;
  bool show_progress = true;
};

Measurement measure_point(const Series& series, const Point& point);
Records run_sweep(const Series& series);
/// Each point on each pair of a local and a remote NIC. One that fails has an "error".
Records run_matrix(const Series& series);
/// Each point on all GPUs at once, or for host memory, on all NICs.
Records run_on_all(const Series& series);
/// Each point in all the ranks below `initiators` at once. All get the same records.
Records run_in_ranks(const Series& series, const Ranks& ranks, std::uint64_t initiators);

}  // namespace railio::bench
