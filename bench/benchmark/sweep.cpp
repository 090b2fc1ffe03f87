#include "benchmark/sweep.h"

#include <algorithm>
#include <utility>

#include "command/common/errors.h"

namespace railio::bench {
namespace {

constexpr std::size_t max_points = 10'000;

template <class Apply>
void vary(std::vector<Point>& points, const Values& values, Apply apply) {
  if (values.empty()) return;
  if (points.size() * values.size() > max_points) {
    throw UsageError(fmt::format("the sweep has over {} points", max_points));
  }
  for (const Point& point : std::exchange(points, {})) {
    for (const std::uint64_t value : values) apply(points.emplace_back(point), value);
  }
}

/// What the flags leave open is chosen so that a round moves about 64 MiB.
void complete(Point& point, const Sweep& sweep) {
  constexpr std::uint64_t round_bytes = 64 << 20;
  constexpr std::uint64_t max_transfers = 1024;
  Workload& w = point.workload;
  if (sweep.regions != 0) w.regions = sweep.regions;
  // Each transfer that may be in flight needs pages of its own.
  const bool overlaps = !sweep.depth.empty() || !sweep.threads.empty();
  const std::uint64_t least =
      overlaps ? std::min(max_transfers,
                          std::min(max_transfers, point.schedule.depth) * point.schedule.threads)
               : 1;
  if (sweep.pages.empty() && w.name == "pages") {
    w.pages = w.ping_pong ? 1 : std::max<std::uint64_t>(1, round_bytes / w.row_bytes / least);
  }
  const std::uint64_t fitting =
      w.name == "pages" ? round_bytes / w.row_bytes / w.pages / w.regions : 1;
  w.transfers = std::clamp(fitting, least, w.ping_pong ? 10'000 : max_transfers);
  if (sweep.transfers != 0) w.transfers = sweep.transfers;
  must(w.check());
}

}  // namespace

Values parse_values(std::string_view text, std::uint64_t least) {
  Values values;
  for (std::size_t at = 0; at <= text.size();) {
    const std::string_view item = text.substr(at, text.find(',', at) - at);
    at += item.size() + 1;
    const std::size_t dots = item.find("..");
    const std::uint64_t first = must(parse_size(item.substr(0, dots)));
    const std::uint64_t last =
        dots == std::string_view::npos ? first : must(parse_size(item.substr(dots + 2)));
    if (first < least) throw Failure(fmt::format("it must be at least {}, not {}", least, first));
    if (last < first) throw Failure(fmt::format("the range {} runs backwards", item));
    for (values.push_back(first); values.back() < last;) {
      const std::uint64_t now = values.back();
      values.push_back(now > last / 2 ? last : std::max<std::uint64_t>(1, 2 * now));
    }
  }
  return values;
}

std::vector<Point> points_of(const Sweep& sweep, const Point& base) {
  std::vector<Point> points = {base};
  const auto set = [](Settings& settings, const char* option, std::uint64_t value) {
    settings.push_back(fmt::format("{}={}", option, value));
  };
  vary(points, sweep.nic_count, [&](Point& p, auto n) { set(p.initiator, "nics_per_session", n); });
  vary(points, sweep.qps, [&](Point& p, auto n) {
    set(p.initiator, "qps_per_nic", n);
    set(p.initiator, "tcp_connections", n);
  });
  vary(points, sweep.workers, [&](Point& p, auto n) {
    set(p.initiator, "workers", n);
    set(p.target, "workers", n);
  });
  vary(points, sweep.threads, [](Point& p, auto n) { p.schedule.threads = n; });
  vary(points, sweep.depth, [](Point& p, auto n) { p.schedule.depth = n; });
  vary(points, sweep.pages, [](Point& p, auto n) { p.workload.pages = n; });
  vary(points, sweep.page_size,
       [](Point& p, auto n) { p.workload.row_bytes = p.workload.remote_row_stride = n; });
  for (Point& point : points) {
    if (point.schedule.threads > 1024)
      throw UsageError(
          fmt::format("--threads may be at most 1024, not {}", point.schedule.threads));
    complete(point, sweep);
    options_from(point.initiator);
  }
  return points;
}

}  // namespace railio::bench
