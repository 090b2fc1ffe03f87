#include "engine/core/core.h"

#include "engine/core/gpus.h"
#include "engine/core/notification_manager.h"
#include "engine/core/peers.h"
#include "engine/core/regions.h"
#include "engine/core/server.h"
#include "engine/core/sessions.h"
#include "engine/core/transfers.h"
#include "engine/core/wire.h"
#include "engine/runtime/threads.h"

namespace railio::detail {
namespace {

constexpr std::size_t idle_buffers = 16;

unsigned worker_count(const Options& options) {
  return std::max(1U, static_cast<unsigned>(*options.workers));
}

Result<control::Address> address_option(std::string_view name, std::string_view text) {
  return control::parse_address(text).map_error([&](const control::Fault& fault) {
    return make_error(ErrorCode::invalid_argument, "option {}: {}", name, fault.text);
  });
}

}  // namespace

Result<std::shared_ptr<Core>> Core::create(std::string_view name, const Options& options,
                                           Platform platform) {
  if (name.empty() || name.size() > limits::name_bytes) {
    return fail(ErrorCode::invalid_argument, "an engine's name must have 1 to {} bytes",
                limits::name_bytes);
  }
  auto resolved = options.resolved();
  RAILIO_TRY(resolved);
  auto core = std::make_shared<Core>(name, std::move(*resolved), std::move(platform));
  RAILIO_TRY(core->start());
  return core;
}

Core::Core(std::string_view engine_name, Options resolved, Platform host_platform)
    : name(engine_name),
      options(std::move(resolved)),
      platform(std::move(host_platform)),
      log(name, *options.log_level),
      buffers(std::make_unique<BufferPool>(idle_buffers)),
      gpus(std::make_unique<Gpus>(options, platform.gpu_runtimes)),
      timers([this] { workers.front()->kick(); }),
      switchboard(*this),
      notifications(std::make_unique<NotificationManager>(options, log, counters)),
      regions(std::make_unique<Regions>(*this)),
      server(std::make_unique<Server>(*this)),
      peers(std::make_unique<Peers>(*this)),
      sessions(std::make_unique<Sessions>(*this)),
      transfers(std::make_unique<Transfers>(*this)) {}

// Only a failed start gets here without close().
Core::~Core() { release(); }

Status Core::start() {
  context_ = {options, worker_count(options),
              [this](LogLevel level, std::string_view text) { log.write(level, text); },
              platform.random};
  auto started = start_backends(platform.backends, context_);
  RAILIO_TRY(started);
  backends = std::move(*started);
  RAILIO_TRY(notifications->open());
  RAILIO_TRY(listen());
  RAILIO_TRY(start_workers());
  log(LogLevel::info, "listening at {}", to_string(self.address));
  return {};
}

Status Core::listen() {
  auto bind = address_option("host", *options.host);
  RAILIO_TRY(bind);
  if (bind->port != 0) {
    return fail(ErrorCode::invalid_argument, "option host: it takes no port; use the option port");
  }
  bind->port = static_cast<std::uint16_t>(*options.port);
  self.incarnation = std::max<std::uint64_t>(1, platform.random());
  self.key = options.secret->empty() ? control::make_key(platform.random) : *options.secret;

  control::Introduction introduction{name,
                                     self.incarnation,
                                     static_cast<std::uint32_t>(*options.frame_bytes),
                                     *options.notifications,
                                     {}};
  for (const BackendSlot& slot : backends) {
    introduction.backends.push_back({slot.name, slot.backend ? slot.backend->describe() : Bytes(),
                                     slot.unavailable ? to_string(*slot.unavailable) : ""});
  }
  const Duration patience = std::chrono::ceil<Duration>(*options.connect_timeout);
  RAILIO_TRY(switchboard.listen(*bind, {std::move(introduction), self.key, patience}));

  self.address = switchboard.plane().address();
  if (options.advertise->empty()) return {};
  const auto advertised = address_option("advertise", *options.advertise);
  RAILIO_TRY(advertised);
  self.address.host = advertised->host;
  if (advertised->port != 0) self.address.port = advertised->port;
  return {};
}

Status Core::start_workers() {
  for (unsigned index = 0; index < worker_count(options); ++index) {
    auto worker = Worker::create(*this, index);
    RAILIO_TRY(worker);
    workers.push_back(std::move(*worker));
  }
  if (*options.workers == 0) {
    Worker* only = workers.front().get();
    monitor.set_driver({[only](const auto& stop, TimePoint deadline) { only->run(stop, deadline); },
                        [only] { only->kick(); }});
    return {};
  }
  for (const auto& worker : workers) {
    auto thread =
        start_thread("railio-worker", [this, own = worker.get()] { own->run(stopping_, never); });
    RAILIO_TRY(thread);
    threads_.push_back(std::move(*thread));
  }
  return {};
}

bool Core::wait(const Condition& condition, Seconds timeout) {
  return monitor.wait(condition, later(now(), timeout));
}

bool Core::step() {
  return monitor.try_drive([this] { return workers.front()->step(now()); });
}

void Core::close() {
  const std::lock_guard only_closer(close_mutex_);
  if (stopping_) return;
  {
    const auto guard = lock();
    closing_ = true;
    notifications->stop();
    switchboard.plane().stop_listening();
    peers->close_all();
    regions->close_all();
  }
  // Peers hear of the regions first, and so get the answers to what they have under way.
  wait([this] { return peers->empty() && regions->empty(); }, forever);
  {
    const auto guard = lock();
    server->close_all();
  }
  wait([this] { return server->empty() && errands_ == 0 && counters.lanes == 0; }, forever);
  release();
}

void Core::release() {
  if (stopping_.exchange(true)) return;
  monitor.shut_down();
  for (const auto& worker : workers) worker->kick();
  for (std::thread& thread : threads_) thread.join();
  platform.executor.reset();

  std::vector<std::unique_ptr<Backend>> ending;
  {
    const auto guard = lock();
    timers.clear();
    workers.clear();
    switchboard.shut_down();
    notifications->close();
    for (BackendSlot& slot : backends) ending.push_back(std::move(slot.backend));
  }
  ending.clear();
  platform.backends.clear();
  gpus->release();
  buffers.reset();
}

Status Core::check_open() const {
  if (closing_) return fail(ErrorCode::closed, "engine '{}' is closed", name);
  return {};
}

Stats Core::stats() const {
  Stats stats = counters;
  stats.regions = regions->size();
  stats.peers = peers->size() + server->size();
  for (const BackendSlot& slot : backends) {
    for (std::size_t rail = 0; rail < slot.rails.size(); ++rail) {
      const RailCounters& c = slot.counters[rail];
      stats.rails.push_back({slot.name, slot.rails[rail], c.bytes, c.chunks, c.work_requests,
                             c.doorbells, c.completions, c.errors, c.flushed});
    }
  }
  return stats;
}

void Core::offload(std::function<void()> work, std::function<void()> then) {
  begin_errand();
  platform.executor->post([this, work = std::move(work), then = std::move(then)]() mutable {
    std::exchange(work, nullptr)();
    const auto guard = lock();
    if (then) std::exchange(then, nullptr)();
    end_errand();
  });
}

LaneSpec Core::place_lane(Route route, bool initiator) {
  const std::uint64_t id = ++last_lane_;
  return {route, initiator, id, static_cast<unsigned>(id % workers.size()), nullptr};
}

}  // namespace railio::detail
