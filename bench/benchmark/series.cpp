#include "benchmark/series.h"

#include <algorithm>
#include <barrier>
#include <future>

#include "benchmark/report.h"
#include "benchmark/target_client.h"

namespace railio::bench {
namespace {

/// --port and --advertise apply to the main engine only, so further engines drop them.
Settings at_any_port(const Settings& settings) {
  return settings + Settings{"port=0", "advertise="};
}

/// Controls the listening target from its own engine. Targets that it starts end with it.
class TargetController {
 public:
  explicit TargetController(const Series& series)
      : engine_(must(IOEngine::create("bench-controller", options_for(series)))),
        client_(engine_, series.endpoint) {}

  std::pair<Node, Node> nodes() {
    return {describe_node(engine_), client_.ask({.verb = "describe"}).node};
  }
  std::string start(const Settings& settings) {
    return client_.ask({.verb = "start", .settings = settings}).endpoint;
  }

 private:
  static Options options_for(const Series& series) {
    return options_from(at_any_port(series.settings) + Settings{"workers=1"});
  }

  IOEngine engine_;
  TargetClient client_;
};

Measurement measure_at(const Series& series, const Point& point, const std::string& endpoint) {
  const Options options = options_from(series.settings + point.initiator);
  return measure(options, endpoint, point.workload, point.schedule);
}

Json record_point(const Series& series, const Point& point) {
  return record_of(point.workload, point.schedule, measure_point(series, point));
}

void add(Records& records, const Series& series, Json record) {
  // Peak memory is per process, so it cannot be attributed to one run of several.
  record.erase("engine_memory_bytes");
  if (series.show_progress) {
    const std::string name = record.value("member", fmt::format("run {}", records.size() + 1));
    fmt::print(stderr, "{}: {}\n", name, summary_of(record));
  }
  records.push_back(std::move(record));
}

void restrict_to_nics(Point& point, const std::string& local_nic, const std::string& remote_nic) {
  point.initiator.insert(point.initiator.end(), {"backends=rdma", "nics=" + local_nic});
  point.target.push_back("nics=" + remote_nic);
}

void require_nics(const Node& here, const Node& there) {
  if (!here.nics.empty() && !there.nics.empty()) return;
  throw Failure(fmt::format("{} has no RDMA NIC that can be used; `railio doctor` says why",
                            here.nics.empty() ? "this process" : "the target"));
}

/// The members start each round together, so the total takes the slowest member's time.
void add_with_total(Records& records, const Series& series, Json members) {
  Json total = members.front();
  total["member"] = "all";
  total.erase("rails");
  total.erase("explanation");
  std::vector<double> seconds = total["round_seconds"];
  const auto count = static_cast<double>(members.size());
  Json cpu = {{"initiator", 0.0}, {"target", 0.0}};
  for (Json& member : members) {
    for (std::size_t i = 0; i < seconds.size(); ++i) {
      seconds[i] = std::max(seconds[i], member["round_seconds"].at(i).get<double>());
    }
    for (const auto& [end, sum] : cpu.items()) {
      sum = sum.get<double>() + member["cpu_seconds_per_gb"][end].get<double>() / count;
    }
    for (const char* time : {"p50_us", "p99_us", "max_us"}) {
      total[time] = std::max(total[time], member[time]);
    }
    add(records, series, std::move(member));
  }
  for (const char* amount : {"bytes", "pieces"}) {
    total["workload"][amount] = total["workload"][amount].get<std::uint64_t>() * members.size();
  }
  const double rounds_a_second = 1 / median(seconds);
  total["round_seconds"] = seconds;
  total["gb_per_s"] = total["workload"]["bytes"].get<double>() * rounds_a_second / 1e9;
  total["pieces_per_s"] = total["workload"]["pieces"].get<double>() * rounds_a_second;
  total["cpu_seconds_per_gb"] = cpu;
  add(records, series, std::move(total));
}

/// Runs each member on its own thread and engine, against its own target process.
Json measure_together(const Series& series, std::vector<Point> members) {
  TargetController controller(series);
  std::vector<std::string> endpoints;
  endpoints.reserve(members.size());
  for (const Point& member : members) endpoints.push_back(controller.start(member.target));
  std::barrier<> round_barrier(std::ssize(members));
  const auto run = [&](std::size_t i) {
    // A member that fails must not block the others at the barrier.
    const std::shared_ptr<void> leaving(nullptr, [&](void*) { round_barrier.arrive_and_drop(); });
    members[i].initiator = at_any_port(members[i].initiator);
    members[i].schedule.barrier = [&] { round_barrier.arrive_and_wait(); };
    return record_of(members[i].workload, members[i].schedule,
                     measure_at(series, members[i], endpoints[i]));
  };
  std::vector<std::future<Json>> running;
  running.reserve(members.size());
  for (std::size_t i = 0; i < members.size(); ++i) {
    running.push_back(std::async(std::launch::async, run, i));
  }
  Json records = Json::array();
  for (auto& member : running) {
    Json& cpu = records.emplace_back(member.get())["cpu_seconds_per_gb"]["initiator"];
    cpu = cpu.get<double>() / static_cast<double>(members.size());
  }
  return records;
}

}  // namespace

Measurement measure_point(const Series& series, const Point& point) {
  if (point.target.empty() || point.workload.offload) {
    return measure_at(series, point, series.endpoint);
  }
  return measure_at(series, point, TargetController(series).start(point.target));
}

Records run_sweep(const Series& series) {
  Records records;
  for (const Point& point : series.points) add(records, series, record_point(series, point));
  return records;
}

Records run_matrix(const Series& series) {
  const auto [here, there] = TargetController(series).nodes();
  require_nics(here, there);
  Records records;
  for (const Point& base : series.points) {
    for (const std::string& local : here.nics) {
      for (const std::string& remote : there.nics) {
        Point point = base;
        restrict_to_nics(point, local, remote);
        Json record = {{"local_nic", local}, {"remote_nic", remote}};
        try {
          record.update(record_point(series, point));
        } catch (const WrongByte&) {
          throw;
        } catch (const Failure& failure) {
          // On a rail-only fabric, most pairs have no route.
          record["workload"] = workload_json(point.workload);
          record["error"] = failure.what();
        }
        add(records, series, std::move(record));
      }
    }
  }
  return records;
}

Records run_on_all(const Series& series) {
  const auto [here, there] = TargetController(series).nodes();
  const bool by_gpu = series.points.front().workload.gpu;
  if (!by_gpu) require_nics(here, there);
  const std::size_t count =
      by_gpu ? std::min(here.gpus, there.gpus) : std::min(here.nics.size(), there.nics.size());
  if (count == 0)
    throw Failure(fmt::format("{} sees no GPU", here.gpus == 0 ? "this process" : "the target"));
  Records records;
  for (const Point& base : series.points) {
    std::vector<Point> members(count, base);
    for (std::size_t i = 0; i < count; ++i) {
      members[i].workload.device = members[i].workload.remote_device = i;
      if (!by_gpu) restrict_to_nics(members[i], here.nics[i], there.nics[i]);
    }
    Json measured = measure_together(series, std::move(members));
    for (std::size_t i = 0; i < count; ++i) {
      measured[i]["member"] = by_gpu ? fmt::format("gpu {}", i) : here.nics[i];
    }
    add_with_total(records, series, std::move(measured));
  }
  return records;
}

Records run_in_ranks(const Series& series, const Ranks& ranks, std::uint64_t initiators) {
  Records records;
  for (Point point : series.points) {
    point.schedule.barrier = [&] { ranks.gather({}, initiators); };
    Json measured = ranks.gather(record_point(series, point), initiators);
    for (std::size_t i = 0; i < initiators; ++i) {
      measured[i]["member"] = fmt::format("rank {} to {}", i, i + initiators);
    }
    add_with_total(records, series, std::move(measured));
  }
  return records;
}

}  // namespace railio::bench
