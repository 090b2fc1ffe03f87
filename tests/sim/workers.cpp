// How posting scales with the workers, in real time. The simulated fabric has one lock, which would
// hide the engine's, so these NICs share nothing: they move no byte, and complete at once.
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <random>

#include "engine/runtime/monitor.h"
#include "engine/transport/lane_header.h"
#include "railio/railio.h"
#include "tests/sim/figures.h"
#include "tests/support/must.h"

namespace railio::sim {
namespace {

using test::must;

constexpr std::uint32_t nics = 8;

/// Interrupts the thread that makes it at intervals, and counts how often that holds the engine's
/// lock.
class LockSampler {
 public:
  static inline std::atomic<bool> is_on = false;
  static inline std::atomic<std::uint64_t> samples = 0;
  static inline std::atomic<std::uint64_t> under_lock = 0;

  LockSampler() {
    std::ignore = std::signal(SIGPROF, [](int) {
      if (!is_on) return;
      ++samples;
      if (detail::held_monitor != nullptr) ++under_lock;
    });
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGPROF);
    pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
    sigevent event{};
    event.sigev_notify = SIGEV_THREAD_ID;
    event.sigev_signo = SIGPROF;
    event._sigev_un._tid = gettid();
    const itimerspec interval{{0, 101'000}, {0, 101'000}};
    if (timer_create(CLOCK_MONOTONIC, &event, &timer_) != 0 ||
        timer_settime(timer_, 0, &interval, nullptr) != 0)
      throw std::runtime_error("there is no timer for sampling");
  }
  LockSampler(const LockSampler&) = delete;
  LockSampler& operator=(const LockSampler&) = delete;
  ~LockSampler() { timer_delete(timer_); }

 private:
  timer_t timer_{};
};

/// It answers markers itself, in its target's place.
class InstantLane final : public DirectLane {
 public:
  DirectLimits limits() const override { return {512, 64, 4, 4, 1 << 30}; }
  bool arm() override { return completed_.empty(); }

  Posted post(std::span<const WorkRequest> chain) override {
    if (LockSampler::is_on) {
      static thread_local const LockSampler sampler;
    }
    for (const WorkRequest& request : chain) {
      if (request.signalled) completed_.push_back(request.id);
      if (request.kind != WorkRequest::Kind::message) continue;
      const detail::LaneHeader answer = detail::LaneHeader::from(request.message).answer({});
      LaneMessage& message = answers_.emplace_back();
      message.size = sizeof answer;
      std::ranges::copy(answer.bytes(), message.bytes.begin());
    }
    return {chain.size(), std::nullopt};
  }

  void reap(Harvest& harvest) override {
    harvest.completed.swap(completed_);
    harvest.messages.swap(answers_);
  }

 private:
  std::vector<std::uint64_t> completed_;
  std::vector<LaneMessage> answers_;
};

class InstantBackend final : public Backend {
 public:
  Path path() const override { return Path::direct; }

  std::vector<RailInfo> rails() const override {
    std::vector<RailInfo> all;
    for (std::uint32_t nic = 0; nic < nics; ++nic)
      all.push_back({fmt::format("nic{}", nic), "", 50e9});
    return all;
  }

  Result<std::vector<RailPair>> pairs(const PeerRails& /*peer*/) const override {
    std::vector<RailPair> all;
    for (std::uint32_t nic = 0; nic < nics; ++nic) all.push_back({nic, nic, 2});
    return all;
  }

  Result<std::unique_ptr<Registration>> register_memory(const Memory& memory) override {
    auto registration = std::make_unique<Registration>();
    registration->local.assign(nics, {0, 0, memory.size, {0}});
    registration->remote = registration->local;
    return registration;
  }

  Result<std::unique_ptr<Lane>> open_lane(LaneSpec /*spec*/) override {
    return std::make_unique<InstantLane>();
  }
};

/// Writes llama70b requests, with no two pages that touch.
class Writer {
 public:
  explicit Writer(unsigned workers) : from_(engine(workers)), pages_(512) {
    std::ranges::generate(pages_, [next = 0U]() mutable { return std::exchange(next, next + 2); });
    std::ranges::shuffle(pages_, std::mt19937_64(workers));
  }

  double pieces_per_second() const {
    constexpr std::size_t requests = 64;
    const auto start = std::chrono::steady_clock::now();
    std::vector<Transfer> transfers;
    for (std::size_t i = 0; i < requests; ++i) {
      // All its regions are the same memory.
      transfers.push_back(must(session_.write_pages({pages_, 4096}, {pages_, 4096}, 4096, 1, {},
                                                    {.allow_overlap = true})));
    }
    must(wait_all(transfers));
    return static_cast<double>(requests * regions * pages_.size()) /
           Seconds(std::chrono::steady_clock::now() - start).count();
  }

 private:
  static constexpr std::size_t regions = 160;

  static IOEngine engine(unsigned workers) {
    const auto create = [](const BackendContext&) -> Result<std::unique_ptr<Backend>> {
      return std::make_unique<InstantBackend>();
    };
    return must(IOEngine::create("writer",
                                 {.backends = {"instant"}, .workers = workers, .packing = false},
                                 {{"instant", create}}));
  }

  IOEngine from_;
  IOEngine to_ = engine(1);
  std::vector<std::uint32_t> pages_;
  Region remote_ = must(to_.allocate(4 << 20));
  Session session_ =
      must(from_.session(std::vector(regions, must(from_.allocate(4 << 20))),
                         std::vector(regions, must(from_.attach(remote_.descriptor())))));
};

}  // namespace

bool measure_workers() {
  constexpr double target = 1.8;
  const Writer one(1);
  const Writer two(2);
  std::vector<std::pair<double, double>> turns(21);
  for (auto& [ratio, rate] : turns) {
    rate = one.pieces_per_second();
    ratio = two.pieces_per_second() / rate;
  }
  std::ranges::sort(turns);
  const auto [ratio, rate] = turns[turns.size() / 2];
  fmt::print(
      "{:6} posting 4 KiB pieces to {} simulated NICs, two workers to one: {:.2f} (target >= {}; "
      "turns: {:.2f} to {:.2f}; one has {:.0f} M/s)\n",
      ratio >= target ? "met" : "MISSED", nics, ratio, target, turns.front().first,
      turns.back().first, rate / 1e6);
  LockSampler::is_on = true;
  while (LockSampler::samples < 20'000) std::ignore = two.pieces_per_second();
  LockSampler::is_on = false;
  fmt::print("       each of the two holds the engine's lock for {:.1f}% of its time\n",
             100.0 * static_cast<double>(LockSampler::under_lock) /
                 static_cast<double>(LockSampler::samples));
  return ratio >= target;
}

}  // namespace railio::sim
