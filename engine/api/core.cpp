#include "engine/api/core.h"

#include <exception>

#include "engine/api/environment.h"
#include "engine/base/interfaces.h"
#include "engine/base/text.h"

namespace railio::detail {
namespace {

Result<control::Address> address_option(std::string_view name, std::string_view text) {
  return control::parse_address(text).map_error([&](const control::Fault& fault) {
    return make_error(ErrorCode::invalid_argument, "option {}: {}", name, fault.text);
  });
}

}  // namespace

Result<std::shared_ptr<Core>> Core::create(std::string_view name, const Options& options,
                                           Platform platform) {
  RAILIO_TRY(check_name("an engine's name", name));
  RAILIO_TRY_GET(resolved, options.resolved());
  const std::shared_ptr<Core> core(new Core(name, std::move(resolved), platform), [](Core* own) {
    if (own->is_inherited()) return;
    // Destroying what is half changed is not safe.
    own->has_failed() ? own->release() : delete own;
  });
  RAILIO_TRY(core->start(platform));
  return core;
}

Core::Core(std::string_view engine_name, Options resolved, Platform& platform)
    : Runtime(engine_name, std::move(resolved), platform.clock, std::move(platform.executor),
              platform.random),
      placement_(*this, platform.nodes_of_pages),
      control_(*this, platform.network),
      gpus(options, placement_, platform.gpu_runtimes),
      files(*this, platform.disk_queue),
      workers(*this, placement_,
              {.rail_restored =
                   [this] {
                     if ((*introductions_due_)++ == 0) introduce_anew();
                   },
               .stopped = [this] { stop_after_failure(); }}),
      paths_({*this, transports_, regions, gpus, platform.in_process}, placement_),
      inbound_(InboundPeer::Collaborators{
          lanes, regions, late_registrar.unchecked(), leases.unchecked(), events.unchecked(),
          channels.unchecked(), std::bind_front(&Core::report_loss, this)}),
      peers(OutboundPeer::Collaborators{lanes, regions, late_registrar.unchecked(), transfers_,
                                        channels.unchecked(),
                                        std::bind_front(&Core::report_loss, this)},
            inbound_.unchecked()) {}

Status Core::start(const Platform& platform) {
  for (const std::string& warning : ignored_variables()) log.write(LogLevel::warning, warning);
  RAILIO_TRY(start_backends(platform));
  if (!options.trace->empty() && platform.load_tracer) {
    const auto tracer = platform.load_tracer(*options.trace);
    if (!tracer) return fail(about("option trace", tracer.error()));
    transfers_.tracer = *tracer;
  }
  RAILIO_TRY(events.unchecked().open());
  RAILIO_TRY(listen());
  if (!options.workers.given())
    set_default_workers(WorkerPool::default_size(transports_, context_.workers));
  return workers.start(transports_, control_);
}

Status Core::start_backends(const Platform& platform) {
  const auto skipped = std::make_shared<std::vector<std::string>>();
  context_ = {options,
              WorkerPool::max_size(options),
              [this](LogLevel level, std::string_view text) { log.write(level, text); },
              random,
              [this] { return now(); },
              std::bind_front(&Core::run_later, this),
              [this, skipped](const std::string& device, const Error& why) {
                log(LogLevel::info, "skipping {}: {}", device, why.message);
                skipped->push_back(device);
                if (why.code == ErrorCode::device && faults_.size() < limits::rails)
                  faults_.push_back(about(device, why).message.substr(0, 256));
              },
              [this](auto tasks) { executor_->run_all(tasks); }};
  RAILIO_TRY(start_transports(factories_ = platform.backends, context_, transports_));
  std::vector<std::string> rails = rail_names(transports_);
  rails.insert(rails.end(), skipped->begin(), skipped->end());
  RAILIO_TRY(placement_.start(platform.machine(), rails));

  bool has_host_nic = false;
  for (Transport& transport : transports_) {
    if (!transport.backend) continue;
    paths_.attach(transport);
    transport.default_costs = transport.costs(placement_.locality(), {});
    has_host_nic |=
        transport.is_one_sided && !placement_.locality().pinned(transport.rails.infos()).empty();
  }
  for (const Interface& interface : listening_interfaces(options)) {
    for (const auto* list : {&options.nics, &options.exclude_nics}) {
      if (std::ranges::count(**list, interface.name) == 0) continue;
      log(LogLevel::warning,
          "nics and exclude_nics take RDMA devices, and {} is a network interface; choose those "
          "with the option interfaces",
          interface.name);
    }
  }
  if (!options.host_nics->empty() && !has_host_nic) {
    log(LogLevel::warning, "option host_nics is ignored: '{}' picks no NIC that can serve",
        joined(*options.host_nics));
  }
  return {};
}

Status Core::listen() {
  RAILIO_TRY_GET(bind, address_option("host", *options.host));
  if (bind.port != 0)
    return fail(ErrorCode::invalid_argument, "option host: it takes no port; use the option port");
  bind.port = static_cast<std::uint16_t>(*options.port);
  self.incarnation = incarnation;
  self.key = options.secret->empty() ? control::make_key(random) : *options.secret;
  // libcrypto takes a millisecond to load its algorithms, which the first peer would wait for.
  if (control::hmac_sha256(self.key, {}).empty())
    return fail(ErrorCode::device, "libcrypto gives no HMAC with SHA-256");
  RAILIO_TRY_GET(listener,
                 control_.listen(bind, self.key, introduce(read_ports()), inbound_.unchecked()));

  auto [address, reason, warning] = listener->reachable_at();
  self.address = listening_at = address;
  if (!options.advertise->empty()) {
    RAILIO_TRY_GET(advertised, address_option("advertise", *options.advertise));
    self.address.host = advertised.host;
    if (advertised.port != 0) self.address.port = advertised.port;
    reason = "as the option advertise says";
    if (is_wildcard(*options.host)) warning.clear();
  }
  if (!warning.empty()) log.write(LogLevel::warning, warning);
  log(LogLevel::info, "listening at {}{}{}", to_string(self.address), reason.empty() ? "" : ", ",
      reason);
  return {};
}

Core::Ports Core::read_ports() const {
  Ports ports;
  for (const Transport& transport : transports_) {
    // In this order, the description covers all the rails.
    ports.rails.push_back(transport.backend ? transport.backend->rails() : std::vector<RailInfo>());
    ports.descriptions.push_back(transport.backend ? transport.backend->describe() : Bytes());
  }
  for (const Interface& interface : listening_interfaces(options)) {
    for (const Subnet& each : interface.addresses) ports.hosts.push_back(ip_text(each.address));
  }
  return ports;
}

void Core::add_rails(const Ports& ports) {
  bool any = false;
  for (Transport& transport : transports_) {
    const std::vector<RailInfo>& found = ports.rails[transport.index];
    while (transport.rails.size() < std::min(found.size(), limits::rails)) {
      const RailInfo& rail =
          transport.rails[transport.rails.add(found[transport.rails.size()]).value()].info;
      log(LogLevel::info, "{} has a new rail, {}", transport.name, rail.name);
      std::erase_if(faults_,
                    [&](const std::string& fault) { return fault.starts_with(rail.name + ": "); });
      transport.default_costs = transport.costs(placement_.locality(), {});
      any = true;
    }
  }
  if (!any) return;
  for (const RegionPtr& region : regions.all()) late_registrar->catch_up(region);
}

control::Introduction Core::introduce(const Ports& ports) const {
  control::Introduction introduction{
      name, incarnation, static_cast<std::uint32_t>(*options.frame_bytes), *options.notifications,
      {},   faults_};
  for (const Transport& transport : transports_)
    introduction.backends.push_back(transport.offer(ports.descriptions[transport.index]));
  introduction.hosts = ports.hosts;
  return introduction;
}

// New rails are taken up, peers are told the present addresses, and failed lanes are tried again.
// One at a time, so that the last to finish is the newest.
void Core::introduce_anew() {
  if (!is_open()) return;
  const auto ports = std::make_shared<Ports>();
  offload([this, ports] { *ports = read_ports(); },
          [this, ports, covered = *introductions_due_] {
            add_rails(*ports);
            const control::Introduction fresh = introduce(*ports);
            inbound_->announce(fresh);
            for (const auto& [id, peer] : peers->all()) peer->rails_changed();
            control_.post([fresh](control::Plane& plane) {
              const bool is_draining = plane.introduction().is_draining;
              plane.introduction() = fresh;
              plane.introduction().is_draining = is_draining;
            });
            *introductions_due_ -= covered;
            if (*introductions_due_ > 0) introduce_anew();
          });
}

void Core::report_loss(PeerLost event) {
  if (const auto peer = peers->all().find(event.id); peer != peers->all().end())
    peer->second->mark_loss_reported();
  if (InboundPeer* peer = inbound_->find(event.id)) peer->mark_loss_reported();
  events->peer_lost(std::move(event));
}

// Backends call it from destructors, which may run under the lock while an exception unwinds.
void Core::run_later(Seconds delay, Task task) try {
  if (has_failed() || std::uncaught_exceptions() > 0) return;
  locked([&] {
    timers.add(delay, [this, task = std::move(task)] {
      if (is_open()) offload(task);
    });
  });
} catch (...) {
  mark_failed(current_exception_text());
}

std::shared_ptr<Outcome> Core::drain() {
  if (*drained_) return *drained_;
  auto outcome = *drained_ = std::make_shared<Outcome>();
  if (is_open()) inbound_->drain();
  check_drained();
  return outcome;
}

// A drain is rare and waits for several things, so it polls and spares every transfer a check.
void Core::check_drained() {
  if (!*drained_) return;
  if (!is_open() || (inbound_->have_drained() && leases->size() == 0 && transfers_.is_idle()))
    return std::exchange(*drained_, nullptr)->finish(error_of(check_open()));
  timers.add(std::chrono::milliseconds(10), [this] { check_drained(); });
}

void Core::close() noexcept {
  if (is_inherited()) return;
  control_.abandon_look_ups();
  const MutexLock only_closer(close_mutex_);
  if (releasing_) return;
  without_throwing([this] { wind_down(); });
  release();
}

void Core::wind_down() {
  enter([this] {
    *closing_ = true;
    const Error why = check_open().error();
    events->pollers.notify();
    check_drained();
    channels->close_all(why);
    for (const auto& [id, peer] : inbound_->all()) peer->close_channels_and_paths(why);
    peers->close_all(why);
    leases->close_all(why);
    regions.close_all();
  });
  // Peers hear of the regions first, and so get the answers to what they have under way.
  resources.wait(*this);
  if (enter([this] { inbound_->close_all(); })) background.wait(*this);
}

void Core::release() {
  if (releasing_.exchange(true)) return;
  shut_down();
  workers.stop();
  executor_.reset();
  files.release();
  // The backends stay, since what is left of the bookkeeping points to them.
  if (has_failed()) return regions.drop_all();
  control_.shut_down();
  locked([this] {
    timers.clear();
    gpu_events_.clear();
    workers.clear();
    events->close();
  });
  for (DataPath* path : paths_.all) path->release();
  // Each ends outside the lock, which its destructor may take.
  for (Transport& transport : transports_) locked([&] { return std::move(transport.backend); });
  factories_.clear();
  gpus.release();
}

// None of the bookkeeping can be trusted to wind down by itself, so the lanes and connections are
// destroyed, and only then does all work count as final. Nothing here needs to allocate.
void Core::stop_after_failure() noexcept {
  // A helper's task may be using a lane.
  await_helpers();
  regions.seal_all();
  control_.shut_down();
  locked([this] {
    workers.ends->for_each(std::mem_fn(&LaneEnd::drop_lane));
    stopped_ = true;
    end_waits();
    events->close();
    watched->for_each([](const auto& outcome) { outcome->wake_watchers(); });
    try {
      const Error why = stop_error();
      channels->fail_all(why);
      log.write(LogLevel::error, why.message);
    } catch (...) {  // NOLINT(bugprone-empty-catch): each later call gives the error
    }
  });
}

}  // namespace railio::detail
