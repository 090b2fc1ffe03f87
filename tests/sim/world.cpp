#include "tests/sim/world.h"

#include <stdexcept>

#include "backends/rdma/rdma_backend.h"
#include "backends/tcp/tcp_backend.h"
#include "engine/api/handles.h"

namespace railio::sim {

/// What one engine has of the operating system, but for its network.
class World::Process final : public detail::Clock, public detail::Executor {
 public:
  explicit Process(World& world) : host(world.processes_.size()), world_(world) {}

  detail::TimePoint now() override { return world_.now(); }
  void sleep(int /*fd*/, detail::TimePoint until) override { world_.turn(until, this); }
  void pause() override { world_.turn(world_.now(), this); }
  void post(Kind /*kind*/, std::function<void()> task) override {
    run_after(world_.delays_.helper, std::move(task));
  }
  void run_after(detail::Duration time, std::function<void()> task) {
    const auto due_of = [](const auto& each) { return each.first; };
    tasks_.emplace(std::ranges::upper_bound(tasks_, now() + time, {}, due_of), now() + time,
                   std::move(task));
  }

  class Disk final : public detail::DiskQueue {
   public:
    explicit Disk(Process& process) : process_(process) {}
    const char* name() const override { return "a simulated disk"; }
    void submit(detail::DiskRequest& request) override {
      const World& world = process_.world_;
      const auto [time, error] = world.disk_fate ? world.disk_fate() : DiskFate();
      process_.run_after(time, [&request, cause = error] {
        cause != 0 ? request.ended(-cause) : execute(request);
      });
    }

   private:
    Process& process_;
  };

  /// Some of those that are due, since helper threads finish in any order.
  bool run_tasks() {
    std::size_t due = 0;
    while (due < tasks_.size() && tasks_[due].first <= now()) ++due;
    if (due == 0) return false;
    for (std::size_t count = 1 + world_.random_() % due; count > 0; --count, --due) {
      std::swap(tasks_.front().second, tasks_[world_.random_() % due].second);
      const auto task = std::move(tasks_.front().second);
      tasks_.pop_front();
      task();
    }
    return true;
  }

  detail::TimePoint next_task() const {
    return tasks_.empty() ? detail::never : tasks_.front().first;
  }

  const std::size_t host;
  bool frozen = false;

 private:
  World& world_;
  std::deque<std::pair<detail::TimePoint, std::function<void()>>> tasks_;
};

World::World(std::uint64_t seed, Delays delays)
    : delays_(delays), random_(~seed), fabric_(seed), pipes_(now_, delays.network, random_) {
  fabric_.use_clock([this] { return now_; });
}

World::~World() { close_engines(); }

void World::close_engines() {
  fabric_.hold(false);
  for (const auto& process : processes_) process->frozen = false;
  for (const IOEngine& engine : engines_) engine.close();
}

IOEngine World::add_engine(std::string_view name, const std::vector<Profile>& nics,
                           Options options) {
  options.workers = 0;
  // So that a test takes the path that it is about.
  if (!options.packing.given()) options.packing = false;
  options.poll_mode = PollMode::event;
  const auto process = std::make_shared<Process>(*this);
  detail::Platform platform{
      process,
      process,
      pipes_.network_of(process->host),
      [this] { return random_(); },
      {rdma::backend_factory([host = fabric_.add_host(nics)] { return host; }),
       tcp::backend_factory()},
      [] { return std::vector<std::shared_ptr<GpuRuntime>>(); },
      [] { return topology::Machine(); },
      [](const void*, std::size_t) { return std::vector<int>(); }};
  platform.disk_queue = [own = process.get()] { return std::make_unique<Process::Disk>(*own); };
  const auto engine = create_engine(name, options, platform);
  if (!engine) throw std::runtime_error(to_string(engine.error()));
  processes_.push_back(process);
  return engines_.emplace_back(*engine);
}

World::Process& World::process_of(const IOEngine& engine) {
  const auto found = std::ranges::find(engines_, engine.id(), &IOEngine::id);
  return *processes_.at(static_cast<std::size_t>(found - engines_.begin()));
}

void World::freeze(const IOEngine& engine, bool frozen) { process_of(engine).frozen = frozen; }

void World::crash(const IOEngine& engine) {
  Process& process = process_of(engine);
  process.frozen = true;
  pipes_.crash(process.host);
  fabric_.crash(process.host);
}

bool World::turn(detail::TimePoint until, const Process* waiter) {
  const std::uint64_t moved = pipes_.activity();
  bool worked = fabric_.step();
  for (const auto& process : processes_) {
    if (!process->frozen) worked |= engines_[process->host].step();
    if (!process->frozen || process.get() == waiter) worked |= process->run_tasks();
  }
  worked |= pipes_.activity() != moved;
  now_ += std::chrono::microseconds(1);
  idle_turns_ = worked ? 0 : idle_turns_ + 1;
  // What one engine's step has left for the next shows only a turn later.
  if (idle_turns_ < 2) return worked;

  idle_turns_ = 0;
  until = std::min({until, fabric_.next_due(), pipes_.next_due(), now_ + std::chrono::seconds(1)});
  for (const auto& process : processes_) {
    if (process->frozen && process.get() != waiter) continue;
    until = std::min(until, process->next_task());
    until = std::min(until, detail::Handles::core(engines_[process->host])->workers.next_due());
  }
  now_ = std::max(now_, until);
  return false;
}

void World::run_for(Seconds time) {
  for (const detail::TimePoint end = detail::later(now_, time); now_ < end;) turn(end);
}

}  // namespace railio::sim
