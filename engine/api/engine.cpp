#include "engine/api/handles.h"

namespace railio {

using detail::CorePtr;
using detail::Handles;
using detail::Op;
using detail::plan_batch;
using detail::plan_pages;

namespace {

/// Takes over the region's one hold.
Region handle_of(const CorePtr& core, const detail::RegionPtr& region,
                 std::shared_ptr<std::byte> allocation = {}) {
  const auto handle = detail::take_hold<detail::RegionHandle>(core, region);
  handle->allocation = std::move(allocation);
  // A rail may have come meanwhile.
  core->enter([&] { core->late_registrar->catch_up(region); });
  return Handles::make<Region>(handle);
}

Result<Region> open_region(const CorePtr& core, void* address, std::size_t size, bool may_write,
                           const RegionOptions& options, const detail::SharedMemory& shared = {}) {
  RAILIO_TRY(core->check_not_defunct());
  RAILIO_TRY_GET(region, core->registrar.open(static_cast<std::byte*>(address), size, may_write,
                                              options, shared));
  return handle_of(core, region, shared.bytes);
}

/// Takes over one hold on the session.
Pending<Session> watch_session(const CorePtr& core, const detail::SessionPtr& session) {
  const auto handle = detail::take_hold<detail::SessionHandle>(core, session);
  return Handles::watch<Pending<Session>>(core, session,
                                          [handle] { return Handles::make<Session>(handle); });
}

detail::PeerPtr peer_of(const RemoteRegion& region) {
  return detail::OutboundPeer::of(*Handles::state(region)->peer);
}

/// The regions of both sides of a session between two sets of this engine's regions.
Result<std::vector<detail::RegionPtr>> own_regions(const CorePtr& core, OneOrMany<Region> local,
                                                   OneOrMany<Region> other) {
  RAILIO_TRY(core->check_not_defunct());
  RAILIO_TRY(detail::check_lengths(local.size(), other.size()));
  std::vector<detail::RegionPtr> regions;
  for (const OneOrMany<Region>* side : {&local, &other}) {
    for (const Region& region : *side)
      RAILIO_TRY(own_region(core, region).map([&](auto own) { regions.push_back(own); }));
  }
  return regions;
}

/// For a session between two sets of this engine's regions, in which the engine is its own peer.
void start_own_session(detail::Core& core, const detail::SessionPtr& session) {
  // Its advertised address may be one that only other hosts reach.
  control::Endpoint endpoint = core.self;
  endpoint.address = core.listening_at;
  core.peers->connect(
      std::move(endpoint), *core.options.connect_timeout, [session](const auto& peer) {
        if (!peer) return session->finish(peer.error());
        const std::size_t count = session->own_regions.size() / 2;
        const auto pairs = std::make_shared<std::vector<detail::RegionPair>>(count);
        const auto missing = std::make_shared<std::size_t>(count);
        for (std::size_t i = 0; i < count; ++i) {
          (*peer)->regions->find(
              {0, session->own_regions[count + i]->id, {}}, [=, self = *peer](const auto& found) {
                if (!found) return session->finish(found.error());
                (*pairs)[i] = {session->own_regions[i], found->front()};
                if (--*missing > 0) return;
                if (const Status begun = session->start(*self->sessions, *pairs); !begun)
                  session->finish(begun.error());
              });
        }
      });
}

/// Submits on the cached session for these regions, with what `plan` makes of `layout`.
template <class Planner, class... Layout>
Result<Transfer> submit_cached(const CorePtr& core, std::span<const Region> local,
                               std::span<const RemoteRegion> remote, Op op, const How& how,
                               Planner plan, const Layout&... layout) {
  RAILIO_TRY(core->check_not_defunct());
  const auto session = pair_up(core, local, remote).and_then([&](auto pairs) {
    return core->attempt([&]() -> Result<detail::SessionPtr> {
      RAILIO_TRY(core->check_open());
      return peer_of(remote.front())->sessions->cached(std::move(pairs));
    });
  });
  if (!session && !remote.empty())
    return refuse(Handles::core(remote.front()), peer_of(remote.front())->transfers.unchecked(),
                  how, session.error());
  RAILIO_TRY(session);
  return submit(core, *session, op, plan((*session)->bounds, layout...), how);
}

}  // namespace

std::string_view version() { return RAILIO_VERSION; }

control::Endpoint detail::public_endpoint(const Core& core) {
  control::Endpoint endpoint = core.self;
  if (!core.options.secret->empty()) endpoint.key.clear();
  return endpoint;
}

Result<IOEngine> detail::create_engine(std::string_view name, const Options& options,
                                       Platform platform) {
  RAILIO_TRY_GET(core, Core::create(name, options, std::move(platform)));
  return Handles::make<IOEngine>(std::make_shared<EngineHandle>(std::move(core)));
}

Result<IOEngine> IOEngine::create(std::string_view name, const Options& options,
                                  std::vector<BackendFactory> backends) {
  RAILIO_TRY_GET(platform, detail::system_platform());
  backends.insert(backends.end(), platform.backends.begin(), platform.backends.end());
  platform.backends = std::move(backends);
  return create_engine(name, options, std::move(platform));
}

const std::string& IOEngine::name() const { return handle_->core->name; }
std::uint64_t IOEngine::id() const { return handle_->core->self.incarnation; }
const std::string& IOEngine::host() const { return handle_->core->self.address.host; }
std::uint16_t IOEngine::port() const { return handle_->core->self.address.port; }
std::string IOEngine::endpoint() const { return to_string(public_endpoint(*handle_->core)); }
const Options& IOEngine::options() const { return handle_->core->options; }

Result<Region> IOEngine::register_address(const void* address, std::size_t size,
                                          const RegionOptions& options) const {
  return open_region(handle_->core, const_cast<void*>(address), size, false, options);
}

Result<Region> IOEngine::register_address(void* address, std::size_t size,
                                          const RegionOptions& options) const {
  return open_region(handle_->core, address, size, true, options);
}

Result<Region> detail::register_shared(const IOEngine& engine, const SharedMemory& memory,
                                       const RegionOptions& options) {
  return open_region(Handles::core(engine), memory.bytes.get(), memory.size, true, options, memory);
}

Result<Region> IOEngine::allocate(std::size_t size, const RegionOptions& options) const {
  RAILIO_TRY(handle_->core->check_not_defunct());
  RAILIO_TRY_GET(memory, detail::SharedMemory::allocate(size));
  return register_shared(*this, memory, options);
}

Result<Region> IOEngine::register_file(const std::filesystem::path& path,
                                       const FileOptions& options) const {
  const CorePtr& core = handle_->core;
  RAILIO_TRY(core->check_not_defunct());
  RAILIO_TRY_GET(region, core->registrar.open(core->files, path, options));
  return handle_of(core, region);
}

Result<Peer> IOEngine::connect(std::string_view endpoint, std::optional<Seconds> timeout,
                               bool retry) const {
  return connect_async(endpoint, timeout, retry).wait();
}

Pending<Peer> IOEngine::connect_async(std::string_view endpoint, std::optional<Seconds> timeout,
                                      bool retry) const {
  const CorePtr& core = handle_->core;
  if (const Status own = core->check_not_defunct(); !own)
    return detail::refused<Peer>(core, own.error());
  auto parsed = control::parse_endpoint(endpoint);
  if (!parsed) return detail::refused<Peer>(core, detail::to_error(parsed.error()));
  const Seconds time = timeout.value_or(*core->options.connect_timeout);
  if (!(time.count() >= 0))
    return detail::refused<Peer>(
        core, detail::make_error(ErrorCode::invalid_argument,
                                 "the timeout is {} s; it must be 0 or more", time.count()));
  auto answer = std::make_shared<detail::Answer<detail::PeerPtr>>();
  core->enter([&] {
    core->peers->connect(
        std::move(*parsed), time, [answer](auto peer) { answer->give(std::move(peer)); }, retry);
  });
  return Handles::watch<Pending<Peer>>(
      core, answer, [core, answer] { return Handles::make<Peer>(core, answer->value); });
}

Result<RemoteRegion> IOEngine::attach(ByteView descriptor) const {
  return attach_async(descriptor).wait();
}

Pending<RemoteRegion> IOEngine::attach_async(ByteView descriptor) const {
  const CorePtr& core = handle_->core;
  if (const Status own = core->check_not_defunct(); !own)
    return detail::refused<RemoteRegion>(core, own.error());
  auto parsed = control::parse_descriptor(descriptor);
  if (!parsed) return detail::refused<RemoteRegion>(core, detail::to_error(parsed.error()));
  auto answer = std::make_shared<detail::Answer<std::vector<detail::RemotePtr>>>();
  const auto look_up = [answer, id = parsed->region](const Result<detail::PeerPtr>& peer) {
    if (!peer) return answer->finish(peer.error());
    (*peer)->regions->find({0, id, {}}, [answer](auto found) { answer->give(std::move(found)); });
  };
  core->enter([&] {
    core->peers->connect(std::move(parsed->endpoint), *core->options.connect_timeout, look_up);
  });
  return Handles::watch<Pending<RemoteRegion>>(core, answer, [core, answer] {
    return Handles::make<RemoteRegion>(core, answer->value.front());
  });
}

Result<Session> IOEngine::session(OneOrMany<Region> local, OneOrMany<RemoteRegion> remote) const {
  return session_async(local, remote).wait();
}

Result<Session> IOEngine::session(OneOrMany<Region> local, OneOrMany<Region> other) const {
  return session_async(local, other).wait();
}

Pending<Session> IOEngine::session_async(OneOrMany<Region> local, OneOrMany<Region> other) const {
  const CorePtr& core = handle_->core;
  auto regions = own_regions(core, local, other);
  if (!regions) return detail::refused<Session>(core, regions.error());
  const auto session = std::make_shared<detail::SessionState>(core->regions, std::move(*regions));
  core->enter([&] {
    session->hold();
    start_own_session(*core, session);
  });
  return watch_session(core, session);
}

Pending<Session> IOEngine::session_async(OneOrMany<Region> local,
                                         OneOrMany<RemoteRegion> remote) const {
  const CorePtr& core = handle_->core;
  if (const Status own = core->check_not_defunct(); !own)
    return detail::refused<Session>(core, own.error());
  const auto session = pair_up(core, local, remote).and_then([&](auto pairs) {
    return core->attempt([&] {
      auto opened = peer_of(*remote.begin())->sessions->open(std::move(pairs));
      if (opened) (*opened)->hold();
      return opened;
    });
  });
  if (!session) return detail::refused<Session>(core, session.error());
  return watch_session(core, *session);
}

Result<Transfer> IOEngine::write(const Region& local, std::uint64_t local_offset,
                                 const RemoteRegion& remote, std::uint64_t remote_offset,
                                 std::uint64_t size, const How& how) const {
  return batch_write(local, local_offset, remote, remote_offset, size, {}, how);
}

Result<Transfer> IOEngine::read(const Region& local, std::uint64_t local_offset,
                                const RemoteRegion& remote, std::uint64_t remote_offset,
                                std::uint64_t size, const How& how) const {
  return batch_read(local, local_offset, remote, remote_offset, size, {}, how);
}

Result<Transfer> IOEngine::batch_write(OneOrMany<Region> local, const Integers& local_offsets,
                                       OneOrMany<RemoteRegion> remote,
                                       const Integers& remote_offsets, const Integers& sizes,
                                       const Selection& pairs, const How& how) const {
  return submit_cached(handle_->core, local, remote, Op::write, how, plan_batch, local_offsets,
                       remote_offsets, sizes, pairs);
}

Result<Transfer> IOEngine::batch_read(OneOrMany<Region> local, const Integers& local_offsets,
                                      OneOrMany<RemoteRegion> remote,
                                      const Integers& remote_offsets, const Integers& sizes,
                                      const Selection& pairs, const How& how) const {
  return submit_cached(handle_->core, local, remote, Op::read, how, plan_batch, local_offsets,
                       remote_offsets, sizes, pairs);
}

Result<Transfer> IOEngine::write_pages(OneOrMany<Region> local, const Pages& local_pages,
                                       OneOrMany<RemoteRegion> remote, const Pages& remote_pages,
                                       const Integers& size, const Integers& rows,
                                       const Selection& regions, const How& how) const {
  return submit_cached(handle_->core, local, remote, Op::write, how, plan_pages, local_pages,
                       remote_pages, size, rows, regions);
}

Result<Transfer> IOEngine::read_pages(OneOrMany<Region> local, const Pages& local_pages,
                                      OneOrMany<RemoteRegion> remote, const Pages& remote_pages,
                                      const Integers& size, const Integers& rows,
                                      const Selection& regions, const How& how) const {
  return submit_cached(handle_->core, local, remote, Op::read, how, plan_pages, local_pages,
                       remote_pages, size, rows, regions);
}

std::vector<Event> IOEngine::poll(Seconds timeout) const {
  detail::Core& core = *handle_->core;
  const detail::TimePoint deadline = detail::later(core.now(), timeout);
  const auto is_ready = [&] { return core.events->unread() > 0 || !core.is_open(); };
  std::vector<Event> events;
  const auto take = [&] {
    events = core.events->take();
    return events.empty() && core.is_open();
  };
  detail::NotificationManager& unlocked = core.events.unchecked();
  core.workers.spin_in_loop([&] { return unlocked.has_unread(); }, deadline);
  // Of several callers, those that find the events taken go on waiting.
  while (core.wait(unlocked.pollers, is_ready, deadline) && core.query(take)) {
  }
  if (!events.empty() || core.is_inherited() || !core.is_defunct()) return events;
  return core.locked([&] {
    core.events->finish_all(core.stop_error());
    return core.events->take();
  });
}

int IOEngine::fileno() const {
  return handle_->core->query([this] { return handle_->core->events->fd(); }, -1);
}

bool IOEngine::step() const { return handle_->core->step(); }

Stats IOEngine::stats() const {
  return handle_->core->query([this] { return handle_->core->snapshot(); });
}

Status IOEngine::drain(Seconds timeout) const { return drain_async().wait(timeout); }

Completion IOEngine::drain_async() const {
  const CorePtr& core = handle_->core;
  // The work of an engine that has failed counts as final, with that failure.
  return Handles::watch(
      core, core->query([&] { return core->drain(); }, std::make_shared<detail::Outcome>()));
}

void IOEngine::close() const { handle_->core->close(); }

bool IOEngine::closed() const {
  return !handle_->core->query([this] { return handle_->core->is_open(); });
}

}  // namespace railio
