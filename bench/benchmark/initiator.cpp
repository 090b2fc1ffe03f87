#include "benchmark/initiator.h"

#include <algorithm>
#include <map>

#include "benchmark/pool.h"
#include "benchmark/rounds.h"
#include "benchmark/target_client.h"
#include "benchmark/usage.h"
#include "command/common/errors.h"

namespace railio::bench {
namespace {

/// The holder of the remote pool: a target process, or for offload, the initiator's own engine.
class OtherEnd {
 public:
  virtual ~OtherEnd() = default;
  /// Waits until its pool is filled.
  virtual Session pair_with(const IOEngine& engine, const std::vector<Region>& local) = 0;
  /// Before each round, and after.
  virtual void begin() {}
  virtual Reply check() = 0;
};

class OwnPool final : public OtherEnd {
 public:
  explicit OwnPool(const Workload& workload) : read_(workload.read), pool_(workload, End::remote) {}

  Session pair_with(const IOEngine& engine, const std::vector<Region>& local) override {
    regions_ = pool_.register_with(engine, "offload.");
    return must(engine.session(local, regions_));
  }
  Reply check() override {
    return {.wrong_byte = read_ ? "" : pool_.check_and_clear().value_or("")};
  }

 private:
  bool read_;
  Pool pool_;
  std::vector<Region> regions_;
};

class RemoteTarget final : public OtherEnd {
 public:
  RemoteTarget(const IOEngine& engine, const std::string& endpoint, Workload workload)
      : client_(engine, endpoint), workload_(std::move(workload)) {
    client_.send({.verb = "prepare", .workload = workload_});
  }

  Session pair_with(const IOEngine& engine, const std::vector<Region>& local) override {
    client_.await_reply();
    if (workload_.ping_pong) client_.ask({.verb = "connect", .endpoint = engine.endpoint()});
    const auto pool = find_pool(client_.peer(), pool_prefix(engine.id()), workload_.regions);
    return must(engine.session(local, pool));
  }
  void begin() override {
    if (workload_.ping_pong) client_.ask({.verb = "pong"});
  }
  Reply check() override { return client_.ask({.verb = "check"}); }

 private:
  TargetClient client_;
  Workload workload_;
};

Path busiest_path(const std::vector<RailStats>& rails) {
  std::map<Path, std::uint64_t> bytes = {{Path::direct, 0}};
  for (const RailStats& rail : rails) {
    for (const PathStats& path : rail.paths) bytes[path.path] += path.bytes;
  }
  return std::ranges::max_element(bytes, {}, [](const auto& entry) { return entry.second; })->first;
}

/// Both ends' pools, in session.
class Initiator {
 public:
  Initiator(const Options& options, const std::string& endpoint, const Workload& workload)
      : workload_(workload),
        engine_(must(IOEngine::create("bench-initiator", options))),
        target_(workload.offload ? std::unique_ptr<OtherEnd>(new OwnPool(workload))
                                 : std::make_unique<RemoteTarget>(engine_, endpoint, workload)),
        pool_(workload, End::local),
        returns_(workload.ping_pong ? std::optional(Pool(workload.reverse(), End::local))
                                    : std::nullopt),
        returned_(returns_ ? returns_->register_with(engine_, return_prefix)
                           : std::vector<Region>()),
        session_(target_->pair_with(engine_, pool_.register_with(engine_, ""))),
        rounds_(session_, workload, End::local) {}

  Stats stats() const { return engine_.stats(); }

  /// Adds a round to `result`, and checks its bytes.
  void run_round(const Schedule& schedule, Measurement& result) {
    target_->begin();
    if (schedule.barrier) schedule.barrier();
    const double cpu_before = cpu_seconds();
    const auto start = std::chrono::steady_clock::now();
    const std::vector<double> each =
        workload_.ping_pong ? rounds_.ping(engine_) : rounds_.run(schedule.depth, schedule.threads);
    result.round_seconds.push_back(Seconds(std::chrono::steady_clock::now() - start).count());
    // Checking bytes would slow the members that are still being timed.
    if (schedule.barrier) schedule.barrier();
    result.initiator_cpu += cpu_seconds() - cpu_before;
    result.transfer_seconds.insert(result.transfer_seconds.end(), each.begin(), each.end());

    const Reply reply = target_->check();
    std::string wrong = workload_.read ? pool_.check_and_clear().value_or("") : reply.wrong_byte;
    if (wrong.empty() && returns_) wrong = returns_->check_and_clear().value_or("");
    if (!wrong.empty()) throw WrongByte("wrong byte: " + wrong);
    result.target_memory = reply.engine_memory;
    result.target_cpu += reply.cpu_seconds;
  }

  /// Called last, since a rail may have joined late or failed.
  void finish_measurement(const Stats& before, Measurement& result) const {
    result.options = engine_.options();
    result.backend = session_.backend();
    result.explanation = session_.explain();
    result.rails = rails_since(before, stats(), result.backend);
    result.path = busiest_path(result.rails);
    result.initiator_memory = peak_memory_beyond(baseline_ + pool_.host_bytes());
  }

 private:
  const Workload workload_;
  const std::uint64_t baseline_ = resident_bytes();
  const IOEngine engine_;
  const std::unique_ptr<OtherEnd> target_;
  Pool pool_;
  /// For ping-pong: where the target's writes land.
  std::optional<Pool> returns_;
  const std::vector<Region> returned_;
  const Session session_;
  const Rounds rounds_;
};

}  // namespace

std::string Schedule::name_of(std::uint64_t round) const {
  return round < warmup ? "warm-up" : fmt::format("round {}/{}", round - warmup + 1, rounds);
}

std::vector<RailStats> rails_since(const Stats& before, const Stats& after,
                                   const std::string& backend) {
  std::vector<RailStats> rails;
  for (std::size_t i = 0; i < after.rails.size(); ++i) {
    if (after.rails[i].backend != backend) continue;
    RailStats& rail = rails.emplace_back(after.rails[i]);
    for (const auto& figure : rail_figures) {
      if (figure.is_total) rail.*figure.member -= before.rails[i].*figure.member;
    }
    for (PathStats& path : rail.paths) path.bytes -= before.rails[i].bytes_on(path.path);
  }
  return rails;
}

Measurement measure(const Options& options, const std::string& endpoint, const Workload& workload,
                    const Schedule& schedule) {
  const auto progress = [&](const std::string& line) {
    if (schedule.show_progress) fmt::print(stderr, "{}\n", line);
  };
  const auto mebibytes = [&](End end) {
    return (workload.regions * workload.region_bytes(end) + (1 << 20) - 1) >> 20U;
  };
  progress(fmt::format("filling {} MiB here and {} MiB in the target", mebibytes(End::local),
                       mebibytes(End::remote)));
  Initiator initiator(options, endpoint, workload);
  Measurement result;
  Stats before;
  for (std::uint64_t round = 0; round < schedule.warmup + schedule.rounds; ++round) {
    if (round == schedule.warmup) {
      before = initiator.stats();
      result = {};
    }
    initiator.run_round(schedule, result);
    const double rate = static_cast<double>(workload.round_bytes()) / result.round_seconds.back();
    progress(
        fmt::format("{}: {:.4g} GB/s, every byte checked", schedule.name_of(round), rate / 1e9));
  }
  initiator.finish_measurement(before, result);
  return result;
}

}  // namespace railio::bench
