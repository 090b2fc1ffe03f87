#include "engine/core/core.h"

#include "engine/channel/channels.h"
#include "engine/core/client.h"
#include "engine/core/gpus.h"
#include "engine/core/leases.h"
#include "engine/core/notification_manager.h"
#include "engine/core/peer_state.h"
#include "engine/core/peers.h"
#include "engine/core/regions.h"
#include "engine/core/server.h"
#include "engine/core/sessions.h"
#include "engine/core/slot_store.h"
#include "engine/core/transfers.h"
#include "engine/core/wire.h"
#include "engine/runtime/threads.h"

namespace railio::detail {
namespace {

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
  const std::shared_ptr<Core> core(new Core(name, std::move(*resolved), std::move(platform)),
                                   [](Core* own) {
                                     if (own->is_inherited()) return;
                                     // Destroying what is half changed is not safe.
                                     own->monitor.has_failed() ? own->release() : delete own;
                                   });
  RAILIO_TRY(core->start());
  return core;
}

Core::Core(std::string_view engine_name, Options resolved, Platform host_platform)
    : name(engine_name),
      options(std::move(resolved)),
      platform(std::move(host_platform)),
      log(name, *options.log_level),
      monitor([this] {
        for (const auto& worker : workers) worker->kick();
      }),
      gpus(std::make_unique<Gpus>(options, platform.gpu_runtimes)),
      slots(std::make_unique<SlotStore>(*this)),
      placement(*this),
      timers([this] {
        if (!workers.empty()) workers.front()->kick();
      }),
      gpu_events(*this),
      switchboard(*this),
      meter(*this),
      notifications(std::make_unique<NotificationManager>(options, log, counters)),
      regions(std::make_unique<Regions>(*this)),
      leases(std::make_unique<Leases>(*this)),
      channels(std::make_unique<Channels>(*this)),
      server(std::make_unique<Server>(*this)),
      peers(std::make_unique<Peers>(*this)),
      sessions(std::make_unique<Sessions>(*this)),
      transfers(std::make_unique<Transfers>(*this)) {}

// Only a failed start gets here without close().
Core::~Core() { release(); }

Status Core::start() {
  context_ = {options,
              worker_count(options),
              [this](LogLevel level, std::string_view text) { log.write(level, text); },
              platform.random,
              [this] { return now(); },
              [this](Seconds delay, std::function<void()> task) { defer(delay, std::move(task)); },
              [this](const std::string& device, const Error& why) {
                log(LogLevel::info, "skipping {}: {}", device, why.message);
                skipped_.push_back(device);
                if (why.code == ErrorCode::device && faults_.size() < limits::rails)
                  faults_.push_back(about(device, why).message.substr(0, 256));
              },
              [this](auto tasks) { platform.executor->run_all(tasks); }};
  auto started = start_backends(platform.backends, context_);
  RAILIO_TRY(started);
  backends = std::move(*started);
  std::vector<std::string> rails = rail_names(backends);
  rails.insert(rails.end(), skipped_.begin(), skipped_.end());
  RAILIO_TRY(placement.start(rails));
  RAILIO_TRY(meter.start());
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

  // libcrypto takes a millisecond to load its algorithms, which the first peer would wait for.
  if (control::hmac_sha256(self.key, {}).empty()) {
    return fail(ErrorCode::device, "libcrypto gives no HMAC with SHA-256");
  }
  const Duration patience = std::chrono::ceil<Duration>(*options.connect_timeout);
  RAILIO_TRY(switchboard.listen(*bind, {introduce(), self.key, patience}));

  self.address = listening_at = switchboard.plane().address();
  if (options.advertise->empty()) return {};
  const auto advertised = address_option("advertise", *options.advertise);
  RAILIO_TRY(advertised);
  self.address.host = advertised->host;
  if (advertised->port != 0) self.address.port = advertised->port;
  return {};
}

control::Introduction Core::introduce() const {
  control::Introduction introduction{name,
                                     self.incarnation,
                                     static_cast<std::uint32_t>(*options.frame_bytes),
                                     *options.notifications,
                                     {},
                                     faults_};
  for (const BackendSlot& slot : backends) introduction.backends.push_back(slot.offer());
  return introduction;
}

void Core::report_loss(PeerLost event) {
  if (PeerState* peer = peers->in_conversation(event.id)) peer->link().note_reported_loss();
  if (Client* client = server->client_of(event.id)) client->link().note_reported_loss();
  notifications->peer_lost(std::move(event));
}

void Core::rail_is_back() {
  if (introductions_due_++ == 0) introduce_anew();
}

// A rail's addresses may have changed. One at a time, so that the last to finish is the newest.
void Core::introduce_anew() {
  if (closing_) return;
  const auto fresh = std::make_shared<control::Introduction>();
  offload([this, fresh] { *fresh = introduce(); },
          [this, fresh, covered = introductions_due_] {
            server->announce(*fresh);
            peers->rails_changed();
            switchboard.plane().introduce_as(std::move(*fresh));
            introductions_due_ -= covered;
            if (introductions_due_ > 0) introduce_anew();
          });
}

Status Core::start_workers() {
  for (unsigned index = 0; index < worker_count(options); ++index) {
    auto worker = Worker::create(*this, index);
    RAILIO_TRY(worker);
    workers.push_back(std::move(*worker));
  }
  if (*options.workers == 0) {
    Worker* only = workers.front().get();
    monitor.set_driver({[this, only](const auto& stop, TimePoint deadline) {
                          drive(*only, [&] { only->run(stop, deadline); });
                        },
                        [only] { only->kick(); }});
    return {};
  }
  threads_.reserve(workers.size());
  for (const auto& worker : workers) {
    auto thread = start_thread("railio-worker", [this, own = worker.get()] {
      drive(*own, [&] { own->run(stopping_, never); });
    });
    RAILIO_TRY(thread);
    const auto guard = lock();
    placement.add_worker(threads_.emplace_back(std::move(*thread)));
  }
  return {};
}

bool Core::wait(const Condition& condition, Seconds timeout) {
  return !is_inherited() && monitor.wait(condition, later(now(), timeout));
}

bool Core::step() {
  return !is_inherited() && monitor.try_drive([this] {
    bool worked = false;
    drive(*workers.front(), [&] { worked = workers.front()->step(now()); });
    return worked;
  });
}

void Core::close() noexcept {
  if (is_inherited()) return;
  const std::lock_guard only_closer(close_mutex_);
  if (stopping_) return;
  unless_defunct([this] { wind_down(); });
  release();
}

void Core::wind_down() {
  {
    const auto guard = enter();
    if (!guard) return;
    closing_ = true;
    notifications->stop();
    channels->close_all();
    server->close_channels_and_mappings();
    peers->close_all();
    leases->close_all();
    regions->close_all();
  }
  // Peers hear of the regions first, and so get the answers to what they have under way.
  wait(
      [this] {
        return peers->empty() && regions->empty() && leases->size() == 0 &&
               counters.channels == 0 && counters.mappings == 0;
      },
      forever);
  {
    const auto guard = enter();
    if (!guard) return;
    server->close_all();
  }
  wait([this] { return server->empty() && errands_ == 0 && counters.lanes == 0; }, forever);
}

void Core::release() {
  if (stopping_.exchange(true)) return;
  monitor.shut_down();
  for (const auto& worker : workers) worker->kick();
  for (std::thread& thread : threads_) thread.join();
  platform.executor.reset();
  // The backends stay, since what is left of the bookkeeping points to them.
  if (monitor.has_failed()) return regions->drop_all();

  {
    const auto guard = lock();
    timers.clear();
    gpu_events.clear();
    workers.clear();
    switchboard.shut_down();
    notifications->close();
  }
  slots->release();
  for (BackendSlot& slot : backends) {
    // It ends outside the lock, which its destructor may take.
    std::unique_ptr<Backend> ending;
    const auto guard = lock();
    ending = std::move(slot.backend);
  }
  platform.backends.clear();
  gpus->release();
}

Status Core::check_open() const {
  if (monitor.has_failed()) return fail(Error{ErrorCode::closed, stop_error().message});
  if (closing_) return fail(ErrorCode::closed, "engine '{}' is closed", name);
  return {};
}

// Backends call it from destructors, which may run under the lock while an exception unwinds.
void Core::defer(Seconds delay, std::function<void()> task) {
  if (monitor.has_failed() || std::uncaught_exceptions() > 0) return;
  try {
    const auto guard = lock();
    timers.at(later(now(), delay), [this, task = std::move(task)] {
      if (!closing_) offload(task);
    });
  } catch (...) {
    monitor.fail(current_exception_text());
  }
}

void Core::offload(std::function<void()> work, std::function<void()> then, Executor::Kind kind) {
  begin_errand();
  platform.executor->post(
      kind, [this, token = task_token_, work = std::move(work), then = std::move(then)]() mutable {
        try {
          std::exchange(work, nullptr)();
          const auto guard = lock();
          if (then && !monitor.has_failed()) std::exchange(then, nullptr)();
          end_errand();
        } catch (...) {
          monitor.fail(current_exception_text());
        }
        then = nullptr;
      });
}

LaneSpec Core::place_lane(const BackendSlot& backend, Route route, bool initiator) {
  const std::uint64_t id = ++last_lane_;
  return {route, initiator, id, placement.worker_for(backend.rails[route.rail], id), nullptr};
}

}  // namespace railio::detail
