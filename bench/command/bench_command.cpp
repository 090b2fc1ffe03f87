// railio bench.
#include <memory>
#include <optional>

#include "benchmark/child_target.h"
#include "benchmark/report.h"
#include "benchmark/series_report.h"
#include "benchmark/target.h"
#include "command/bench_arguments.h"
#include "command/common/errors.h"

namespace railio::bench {
namespace {

void print(const BenchArguments& a, const Records& records) {
  fmt::print("{}", a.json  ? json_report(records)
                   : a.csv ? csv_report(records)
                           : text_report(records));
  if (std::ranges::all_of(records, [](const Json& record) { return record.contains("error"); })) {
    throw Failure("no pair of NICs works");
  }
}

void run_stream(const BenchArguments& a, const std::string& endpoint) {
  const Stream stream = a.stream_with_defaults();
  const auto measured =
      measure_stream(options_from(a.both + a.own), endpoint, stream, a.ring_bytes, a.schedule);
  fmt::print("{}", a.json ? json_report(Records{record_of(stream, measured)})
                          : text_report(stream, measured));
}

void run_one(const BenchArguments& a, const std::string& endpoint, const Point& point) {
  const Measurement measured = measure_point({a.both + a.own, endpoint, {}}, point);
  const Json record = record_of(point.workload, point.schedule, measured);
  fmt::print("{}", a.json  ? json_report(Records{record})
                   : a.csv ? csv_report(Records{record})
                           : text_report(point.workload, measured));
}

Series series_of(const BenchArguments& a, std::string endpoint, std::vector<Point> points) {
  for (Point& point : points) point.schedule.show_progress = false;
  return {a.both + a.own, std::move(endpoint), std::move(points), !a.quiet};
}

void run_against(const BenchArguments& a, const std::string& endpoint,
                 const std::vector<Point>& points) {
  if (a.op == "stream") return run_stream(a, endpoint);
  if (points.size() == 1 && !a.matrix && !a.all) return run_one(a, endpoint, points.front());
  const auto run = a.matrix ? run_matrix : a.all ? run_on_all : run_sweep;
  print(a, run(series_of(a, endpoint, points)));
}

/// Hashes the settings that ranks must share to run their rounds together and add their figures.
std::size_t digest_of(const std::vector<Point>& points) {
  Json all = Json::array();
  for (const auto& [w, schedule, initiator, target] : points) {
    all.push_back({workload_json(w), w.read, w.gpu, w.ping_pong, schedule.rounds, schedule.warmup,
                   schedule.depth, schedule.threads, initiator});
  }
  return std::hash<std::string>()(all.dump());
}

/// Each rank of the first half transfers to its partner in the second.
void run_as_rank(BenchArguments a, Launch launch) {
  if (launch.size % 2 != 0)
    throw UsageError(fmt::format("ranks run in pairs, but their count, {}, is odd", launch.size));
  const std::uint64_t pairs = launch.size / 2;
  if (a.has_no_target() || (pairs > 1 && (a.matrix || a.all || a.op == "stream"))) {
    throw UsageError(
        "--matrix, --all and streams take two ranks, and offload and file take --alone");
  }
  if (!a.rendezvous.empty()) launch.rendezvous = a.rendezvous;
  std::vector<Point> points = a.points();
  for (Point& point : points) point.workload.device = launch.local_rank;
  if (launch.rank == 0 && !a.quiet) {
    fmt::print(stderr, "waiting at {} for {} ranks\n", launch.rendezvous, launch.size);
  }
  const Ranks ranks(launch, must(options_from(a.both + a.own).resolved()));
  a.both.push_back("host=" + ranks.host());

  std::optional<ChildTarget> child;
  if (launch.rank >= pairs) child.emplace(a.both + a.target);
  const std::size_t digest = digest_of(points);
  const Json gathered =
      ranks.gather({child ? child->endpoint() : "", launch.local_rank, digest}, launch.size);
  for (std::size_t rank = 1; rank < launch.size; ++rank) {
    if (gathered.at(rank).at(2) == gathered.at(0).at(2)) continue;
    throw UsageError(fmt::format("ranks 0 and {} were given different runs", rank));
  }
  if (launch.rank < pairs) {
    const Json& partner = gathered.at(launch.rank + pairs);
    for (Point& point : points) point.workload.remote_device = partner.at(1);
    a.quiet |= launch.rank != 0;
    if (pairs == 1) {
      run_against(a, partner.at(0), points);
    } else if (const Records records =
                   run_in_ranks(series_of(a, partner.at(0), points), ranks, pairs);
               launch.rank == 0) {
      print(a, records);
    }
  }
  ranks.finish();
}

void run(const BenchArguments& a) {
  options_from(a.both + a.own);
  if (a.listen) return serve("bench", a.both + a.own, a.json, a.until_input_ends);
  if (!a.alone && a.connect.empty()) {
    if (const auto launch = Launch::from_environment()) return run_as_rank(a, *launch);
  }
  const std::vector<Point> points = a.points();
  if (a.has_no_target() && (!a.connect.empty() || a.matrix || a.all || a.latency)) {
    throw UsageError(fmt::format("--memory {} has no target", a.memory));
  }
  if (a.memory == "peer-file" && a.latency) throw UsageError("--latency takes no files");
  if (!a.connect.empty() || a.has_no_target()) return run_against(a, a.connect, points);
  run_against(a, ChildTarget(a.both + a.target).endpoint(), points);
}

}  // namespace

Runner declare_bench(CLI::App& command) {
  const auto arguments = std::make_shared<BenchArguments>();
  arguments->declare(command);
  return [arguments] {
    run(*arguments);
    return 0;
  };
}

}  // namespace railio::bench
