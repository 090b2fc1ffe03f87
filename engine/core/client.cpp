#include "engine/core/client.h"

#include "engine/core/atomics.h"
#include "engine/core/core.h"
#include "engine/core/leases.h"
#include "engine/core/notification_manager.h"
#include "engine/core/regions.h"
#include "engine/core/server.h"
#include "engine/core/slot_store.h"
#include "engine/core/wire.h"
#include "engine/direct/direct_lanes.h"
#include "engine/lanes/lane_header.h"
#include "engine/packed/packed_lanes.h"

namespace railio::detail {
namespace {

class LaneHost final : public TargetHost {
 public:
  LaneHost(Core& core, std::shared_ptr<Client> client, std::size_t backend)
      : core_(core), client_(std::move(client)), backend_(backend) {}

  Result<RegionPtr> find_region(std::uint64_t id) override {
    const auto lock = core_.lock();
    return core_.regions->find(id);
  }

  Result<std::shared_ptr<LeaseEntry>> enter_lease(std::uint64_t lease) override {
    const auto lock = core_.lock();
    return core_.leases->enter(*client_, lease);
  }

  Status deliver(std::uint64_t number, std::uint64_t lease, ByteView payload) override {
    const control::Notify notify{0, lease, number, {}, {payload.begin(), payload.end()}};
    const auto lock = core_.lock();
    return client_->deliver(notify);
  }

  SlotPool* find_slots(int gpu) override {
    const SlotPools* pools = core_.slots->find(backend_, gpu);
    return pools != nullptr ? pools->lent.get() : nullptr;
  }

  Result<MappingPtr> find_mapping(std::uint64_t region, int gpu) override {
    const auto lock = core_.lock();
    return client_->importer().find(region, gpu);
  }

 private:
  Core& core_;
  std::shared_ptr<Client> client_;
  std::size_t backend_;
};

control::RegionInfo describe(const RegionState& region) {
  control::RegionInfo info{region.id,
                           region.name,
                           region.memory.size,
                           static_cast<std::uint8_t>(region.memory.access),
                           region.gpu(),
                           region.info,
                           {},
                           region.leased,
                           region.address(),
                           region.nic_atomics};
  for (std::size_t backend = 0; backend < region.registrations.size(); ++backend) {
    const auto& registration = region.registrations[backend];
    control::RegionKeys& keys = info.backends.emplace_back();
    const Result<SlotPools*>& slots = region.slots[backend];
    if (slots) keys.slots = to_table((*slots)->lent->remote_keys());
    if (!slots && slots.error().code != ErrorCode::not_found)
      keys.slots.failure = slots.error().message;
    if (registration || slots) keys.costs = to_bytes(region.costs[backend]);
    if (!registration) {
      keys.unavailable = to_verdict(registration.error());
      continue;
    }
    for (const RailKeys& rail : (*registration)->remote) keys.rails.push_back(to_table(rail));
  }
  return info;
}

}  // namespace

struct Client::Opening {
  control::OpenLane request;
  const BackendSlot* backend = nullptr;
  LaneSpec spec;
  Result<std::unique_ptr<Lane>> lane;
  std::atomic<bool> abandoned = false;
};

Client::Client(Core& core, ConnectionId connection, control::Introduction introduction,
               std::uint64_t conversation)
    : core_(core),
      id_(connection),
      introduction_(std::move(introduction)),
      conversation_(conversation),
      link_(core,
            [this](unsigned beats) {
              if (ControlLink::is_timeout(beats)) end(link_.timeout_error());
            }),
      channels_(core, introduction_, std::bind_front(&Client::send, this)),
      importer_(
          std::make_shared<Importer>(core, introduction_, std::bind_front(&Client::send, this))),
      exporter_(std::make_shared<Exporter>(core, true, std::bind_front(&Client::send, this))) {
  link_.open(connection);
}

void Client::received(ConnectionId /*id*/, control::Message message) {
  const Result<bool> is_ours = link_.receive(message);
  if (!is_ours) return end(is_ours.error());
  silent_ = false;
  if (*is_ours) std::visit([this](const auto& body) { this->on(body); }, message);
}

// A peer that has closed its end knows of the break, and is soon back if it lives. After a reset by
// something on the way, it may learn of it only from its next heartbeat.
void Client::failed(ConnectionId /*id*/, control::Fault fault) {
  if (fault.reason == control::Reason::malformed) return end(to_error(fault));
  link_.move_to(0);
  core_.timers.cancel(grace_timer_);
  Seconds grace = *core_.options.fence_timeout;
  if (fault.reason != control::Reason::ended) grace += *core_.options.peer_timeout / 2;
  grace_timer_ =
      core_.timers.at(later(core_.now(), grace), [this, cause = to_error(fault)] { end(cause); });
}

void Client::resume(ConnectionId connection, const control::Resume& request) {
  // It comes late, from an attempt that the peer has given up for a newer one.
  if (connection < newest_connection_) return core_.switchboard.close(connection);
  newest_connection_ = connection;
  core_.timers.cancel(grace_timer_);
  core_.switchboard.hand_over(connection, shared_from_this());
  link_.move_to(connection);
  ++core_.counters.reconnections;
  received(connection, request);
}

template <class Other>
void Client::on(const Other& message) {
  if constexpr (control::AboutChannel<Other>) {
    channels_.on(message);
  } else {
    end(protocol_error("it sent a message that only a listener sends").value());
  }
}

void Client::on(const control::RunAtomic& request) {
  const Result<std::uint64_t> old = run_atomic(core_, *this, request);
  const auto error = old ? std::nullopt : std::optional(old.error());
  send(control::Notified{request.transfer, to_verdict(error), old.value_or(0)});
}

void Client::on(const control::Goodbye& /*goodbye*/) { end(std::nullopt); }

void Client::on(const control::FindRegions& request) {
  Result<std::vector<RegionPtr>> found;
  if (request.id == 0 && request.name.empty()) {
    found = core_.regions->named();
  } else {
    found = (request.id != 0 ? core_.regions->find(request.id) : core_.regions->find(request.name))
                .map([](const RegionPtr& region) { return std::vector{region}; });
  }
  if (found) {
    control::RegionList list{request.request, {}, {}};
    for (const RegionPtr& region : *found) list.regions.push_back(describe(*region));
    if (link_.send(list)) {
      for (const RegionPtr& region : *found) held_.insert(region->id);
      return;
    }
    found =
        fail(ErrorCode::exhausted, "its regions do not fit in one answer; ask for them by name");
  }
  send(control::RegionList{request.request, to_verdict(found.error()), {}});
}

void Client::on(const control::RegionReleased& released) {
  // Only a closed region can be given up, or the next recall would pass this client by.
  if (!core_.regions->find(released.region)) held_.erase(released.region);
}

void Client::on(const control::Notify& notify) {
  send(control::Notified{notify.transfer, to_verdict(error_of(deliver(notify)))});
}

void Client::on(const control::Inquire& inquiry) {
  const Status outcome =
      notes_.outcome_of(inquiry.number).value_or(fail(Error{ErrorCode::not_found, ""}));
  send(control::Notified{inquiry.transfer, to_verdict(error_of(outcome))});
}

Status Client::deliver(const control::Notify& notify) {
  return notes_.once(notify.number, [&]() -> Status {
    if (notify.payload.size() > limits::notification_bytes) {
      return fail(ErrorCode::exhausted, "the notification is too long");
    }
    Notification note{introduction_.name, notify.payload, error_of(notify.verdict),
                      introduction_.incarnation};
    if (notify.lease == 0) return core_.notifications->deliver(std::move(note));
    return core_.leases->notify(*this, notify.lease, notify.expect, std::move(note));
  });
}

void Client::on(const control::ClaimLease& claim) { core_.leases->claim(*this, claim.lease); }

void Client::on(const control::LeaseReleased& released) {
  core_.leases->released(id_, released.lease);
}

void Client::on(const control::FailLease& failure) {
  core_.leases->fail_for(*this, failure.lease, error_of(failure.verdict).value_or(unknown_lease()));
}

void Client::on(const control::RenewLeases& renewal) {
  const Seconds ttl(static_cast<double>(renewal.microseconds) / 1e6);
  const auto ended = std::ranges::count_if(
      renewal.leases, [&](std::uint64_t lease) { return !core_.leases->renew(lease, ttl); });
  const Error some_ended =
      make_error(ErrorCode::revoked, "{} of the {} leases are unknown or have ended", ended,
                 renewal.leases.size());
  send(control::Notified{renewal.transfer,
                         to_verdict(ended > 0 ? std::optional(some_ended) : std::nullopt)});
}

std::vector<std::uint64_t> Client::hold_again(const std::vector<std::uint64_t>& regions) {
  std::vector<std::uint64_t> closed;
  for (const std::uint64_t region : regions) {
    core_.regions->find(region) ? void(held_.insert(region)) : closed.push_back(region);
  }
  return closed;
}

bool Client::recall(std::uint64_t region) {
  if (!holds(region)) return false;
  send(control::RegionClosed{region});
  return true;
}

void Client::fence(std::string_view cause, std::function<void()> fenced) {
  silent_ = true;
  // On the packed path we make the copies ourselves, and a gate has stopped those.
  std::set<control::LaneName> open;
  for (auto& [name, lane] : lanes_) {
    if (lane.path != Path::direct) continue;
    open.insert(name);
    close_lane(lane,
               make_error(ErrorCode::closed, "{}, and this engine did not let go in time", cause));
  }
  if (open.empty()) return fenced();
  fences_.push_back({std::move(open), std::move(fenced)});
}

Result<const BackendSlot*> Client::check(const control::OpenLane& request,
                                         ConnectionId side) const {
  const auto slot = std::ranges::find(core_.backends, request.backend, &BackendSlot::name);
  if (slot == core_.backends.end() || !slot->backend) {
    return fail(ErrorCode::unsupported, "it has no such backend");
  }
  if (request.listener_rail >= slot->rails.size() || slot->needs_connection != (side != 0) ||
      lanes_.contains(request.lane)) {
    return fail(ErrorCode::invalid_argument, "the request for a lane is malformed");
  }
  if (lanes_.size() >= limits::lanes_per_peer) {
    return fail(ErrorCode::exhausted, "it gives a peer at most {} lanes", limits::lanes_per_peer);
  }
  return &*slot;
}

void Client::open_lane(const control::OpenLane& request, ConnectionId side) {
  const auto backend = check(request, side);
  if (!backend || side != 0) {
    // A lane's own connection is answered at once, since nothing else may be sent on it after.
    const auto refusal = backend ? std::nullopt : std::optional(backend.error());
    const control::LaneOpened answer{request.lane, to_verdict(refusal), {}};
    if (side == 0) return send(answer);
    core_.switchboard.send(side, answer);
  }
  auto connection = side != 0 ? as_lane(core_.switchboard.detach(side)) : nullptr;
  if (!backend || (side != 0 && !connection)) return;

  auto opening = std::make_shared<Opening>();
  opening->request = request;
  opening->backend = *backend;
  LaneSpec& spec = opening->spec;
  spec = core_.place_lane(**backend, {request.listener_rail, request.dialler_rail, request.index},
                          false);
  spec.connection = std::move(connection);
  lanes_[request.lane] = {
      .id = spec.id, .worker = spec.worker, .path = (*backend)->path, .opening = opening};
  core_.offload(
      [opening] {
        auto& lane = opening->lane = opening->abandoned
                                         ? fail(ErrorCode::cancelled, "it was given up")
                                         : opening->backend->open_lane(std::move(opening->spec));
        if (!lane || opening->backend->needs_connection) return;
        if (auto up = connect_lane(**lane, opening->request.address); !up) lane = fail(up.error());
      },
      [self = shared_from_this(), opening] { self->start_lane(*opening); },
      Executor::Kind::connecting);
}

void Client::start_lane(Opening& opening) {
  const control::LaneName name = opening.request.lane;
  if (!opening.lane) {
    lane_closed(name, opening.lane.error());
    return;
  }
  std::unique_ptr<Lane> end = std::move(*opening.lane);
  if (!opening.backend->needs_connection) send(control::LaneOpened{name, {}, end->address()});
  auto host = std::make_unique<LaneHost>(
      core_, shared_from_this(), static_cast<std::size_t>(opening.backend - core_.backends.data()));
  InboundLane& lane = lanes_.at(name);
  Worker& worker = *core_.workers[lane.worker];
  auto driver =
      lane.path == Path::direct
          ? make_direct_target(lane_as<DirectLane>(std::move(end)), name.generation,
                               introduction_.incarnation, std::move(host))
          : make_packed_target(lane_as<StreamLane>(std::move(end)), name.generation,
                               worker.buffers(), *core_.options.frame_bytes, std::move(host));

  worker.adopt({lane.id, opening.backend, opening.request.listener_rail}, std::move(driver),
               [self = shared_from_this(), name](const std::optional<Error>& failure) {
                 self->lane_closed(name, failure);
               });
  lane.running = true;
  if (lane.closing) worker.retire(lane.id);
}

void Client::on(const control::CloseLane& request) {
  if (const auto found = lanes_.find(request.lane); found != lanes_.end()) {
    close_lane(found->second, std::nullopt);
  } else {
    send(control::LaneClosed{request.lane, {}});
  }
}

void Client::close_lane(InboundLane& lane, std::optional<Error> reason) {
  if (std::exchange(lane.closing, true)) return;
  lane.reason = std::move(reason);
  if (const auto opening = lane.opening.lock()) opening->abandoned = true;
  if (lane.running) core_.workers[lane.worker]->retire(lane.id);
}

void Client::lane_closed(control::LaneName name, const std::optional<Error>& failure) {
  const InboundLane lane = lanes_.extract(name).mapped();
  if (failure && !lane.closing) {
    // A lane that ran has its root cause reported by the initiator.
    const bool is_news = !lane.running && failure->code != ErrorCode::not_found;
    core_.log(is_news ? LogLevel::warning : LogLevel::info, "a lane of '{}' has ended: {}",
              introduction_.name, failure->message);
  }
  send(control::LaneClosed{name, to_verdict(lane.closing ? lane.reason : failure)});
  fences_.remove_if([name](Fence& fence) {
    fence.open.erase(name);
    if (fence.open.empty()) fence.fenced();
    return fence.open.empty();
  });
}

void Client::send(const control::Message& message) {
  if (!connected_ || link_.send(message)) return;
  // Not at once: the caller is in the middle of something.
  core_.monitor.soon([self = shared_from_this()] {
    self->end(Error{ErrorCode::exhausted, "it does not read what it is sent"});
  });
}

void Client::supersede() {
  superseded_ = true;
  end(Error{ErrorCode::peer_lost, "it gave up its connection, and has made a new one"});
}

void Client::end(std::optional<Error> error) {
  if (!std::exchange(connected_, false)) return;
  const auto self = shared_from_this();
  const std::string& name = introduction_.name;
  if (error)
    error = make_error(ErrorCode::peer_lost, "peer '{}' is lost: {}", name, error->message);
  // One that was only slow should learn that it was dropped, and not think that we have closed.
  std::ignore = link_.send(error ? control::Message(control::Refusal{0, error->message})
                                 : control::Goodbye{});
  link_.close();
  core_.timers.cancel(grace_timer_);
  for (auto& [lane_name, lane] : lanes_) close_lane(lane, std::nullopt);
  const Error gone =
      error.value_or(make_error(ErrorCode::peer_lost, "peer '{}' has disconnected", name));
  channels_.abort_all(gone);
  importer_->end(gone);
  exporter_->end(gone);
  core_.leases->client_left(
      *this, error.value_or(make_error(ErrorCode::peer_lost,
                                       "peer '{}' disconnected while it held the lease", name)));
  core_.monitor.when(
      [self] { return self->ended(); },
      [self, &core = core_, error = std::move(error)] {
        core.leases->client_fenced(self->id_);
        core.server->forget(*self);
        if (!error) return;
        core.log(self->superseded_ ? LogLevel::info : LogLevel::warning, "{}", error->message);
        if (self->superseded_ || self->link_.is_loss_reported()) return;
        core.report_loss({self->introduction_.name, self->introduction_.incarnation, *error});
      });
}

}  // namespace railio::detail
