#include "engine/core/client.h"

#include "engine/core/core.h"
#include "engine/core/regions.h"
#include "engine/core/server.h"
#include "engine/core/wire.h"
#include "engine/direct/direct_lanes.h"
#include "engine/lanes/lane_header.h"
#include "engine/packed/packed_lanes.h"

namespace railio::detail {
namespace {

class LaneHost final : public TargetHost {
 public:
  LaneHost(Core& core, std::shared_ptr<Client> client) : core_(core), client_(std::move(client)) {}

  Result<RegionPtr> find_region(std::uint64_t id) override {
    const auto lock = core_.lock();
    return core_.regions->find(id);
  }

  Status deliver(std::uint64_t number, ByteView payload) override {
    const auto lock = core_.lock();
    return client_->deliver(number, payload, std::nullopt);
  }

 private:
  Core& core_;
  std::shared_ptr<Client> client_;
};

control::RegionInfo describe(const RegionState& region) {
  control::RegionInfo info{region.id,
                           region.name,
                           region.memory.size,
                           static_cast<std::uint8_t>(region.memory.access),
                           region.gpu(),
                           region.info,
                           {}};
  for (const auto& registration : region.registrations) {
    control::RegionKeys& keys = info.backends.emplace_back();
    if (!registration) {
      keys.unavailable = to_string(registration.error());
      continue;
    }
    for (const RailKeys& rail : (*registration)->remote) {
      keys.rails.push_back({rail.address, rail.phase, rail.span, rail.keys});
    }
  }
  return info;
}

}  // namespace

struct Client::Opening {
  control::OpenLane request;
  const BackendSlot* backend = nullptr;
  LaneSpec spec;
  Result<std::unique_ptr<Lane>> lane;
};

void Client::receive(const control::Message& message) {
  std::visit([this](const auto& body) { this->on(body); }, message);
}

template <class Other>
void Client::on(const Other& /*unexpected*/) {
  end(protocol_error("it sent a message that only a listener sends").value());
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
    if (core_.switchboard.send(connection_, list)) {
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
  Status status = fail(unknown_lease());
  if (notify.payload.size() > limits::notification_bytes) {
    status = fail(ErrorCode::exhausted, "the notification is too long");
  } else if (notify.lease == 0) {
    status = deliver(notify.number, notify.payload, error_of(notify.verdict));
  }
  send(control::Notified{notify.transfer, to_verdict(error_of(status))});
}

Status Client::deliver(std::uint64_t number, ByteView payload, std::optional<Error> error) {
  return core_.notifications->deliver(introduction_, seen_, number, payload, std::move(error));
}

bool Client::recall(std::uint64_t region) {
  if (!holds(region)) return false;
  send(control::RegionClosed{region});
  return true;
}

void Client::fence(std::uint64_t region) {
  if (!holds(region)) return;
  // On the packed path we make the copies ourselves, and the region's gate has stopped those.
  std::vector<control::LaneName> fenced;
  for (auto& [name, lane] : lanes_) {
    if (lane.path != Path::direct) continue;
    fenced.push_back(name);
    close_lane(lane, Error{ErrorCode::closed,
                           "the owner closed a region, and this engine did not let go in time"});
  }
  core_.monitor.when(
      [self = shared_from_this(), fenced] {
        return std::ranges::none_of(fenced, [&](auto name) { return self->lanes_.contains(name); });
      },
      [self = shared_from_this(), region] { self->held_.erase(region); });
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
    core_.switchboard.send(side != 0 ? side : connection_,
                           control::LaneOpened{request.lane, to_verdict(refusal), {}});
  }
  auto connection = side != 0 ? as_lane(core_.switchboard.detach(side)) : nullptr;
  if (!backend || (side != 0 && !connection)) return;

  auto opening = std::make_shared<Opening>();
  opening->request = request;
  opening->backend = *backend;
  LaneSpec& spec = opening->spec;
  spec = core_.place_lane({request.listener_rail, request.dialler_rail, request.index}, false);
  spec.connection = std::move(connection);
  lanes_[request.lane] = {.id = spec.id, .worker = spec.worker, .path = (*backend)->path};
  core_.offload(
      [opening] {
        auto& lane = opening->lane = opening->backend->open_lane(std::move(opening->spec));
        if (!lane || opening->backend->needs_connection) return;
        if (auto up = connect_lane(**lane, opening->request.address); !up) lane = fail(up.error());
      },
      [self = shared_from_this(), opening] { self->start_lane(*opening); });
}

void Client::start_lane(Opening& opening) {
  const control::LaneName name = opening.request.lane;
  if (!opening.lane) {
    lane_closed(name, opening.lane.error());
    return;
  }
  std::unique_ptr<Lane> end = std::move(*opening.lane);
  if (!opening.backend->needs_connection) send(control::LaneOpened{name, {}, end->address()});
  auto host = std::make_unique<LaneHost>(core_, shared_from_this());
  InboundLane& lane = lanes_.at(name);
  auto driver =
      lane.path == Path::direct
          ? make_direct_target(lane_as<DirectLane>(std::move(end)), name.generation,
                               std::move(host))
          : make_packed_target(lane_as<StreamLane>(std::move(end)), name.generation, *core_.buffers,
                               *core_.options.frame_bytes, std::move(host));
  Worker& worker = *core_.workers[lane.worker];
  worker.adopt(lane.id, std::move(driver),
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
  if (lane.running) core_.workers[lane.worker]->retire(lane.id);
}

void Client::lane_closed(control::LaneName name, const std::optional<Error>& failure) {
  const InboundLane lane = lanes_.extract(name).mapped();
  if (failure && !lane.closing) {
    // A lane that ran has its root cause reported by the initiator.
    core_.log(lane.running ? LogLevel::info : LogLevel::warning, "a lane of '{}' has ended: {}",
              introduction_.name, failure->message);
  }
  send(control::LaneClosed{name, to_verdict(lane.closing ? lane.reason : failure)});
}

void Client::send(const control::Message& message) {
  if (!connected_ || core_.switchboard.send(connection_, message)) return;
  end(Error{ErrorCode::exhausted, "it does not read what it is sent"});
}

void Client::end(std::optional<Error> error) {
  if (!std::exchange(connected_, false)) return;
  core_.switchboard.send(connection_, control::Goodbye{});
  core_.switchboard.close(connection_);
  for (auto& [name, lane] : lanes_) close_lane(lane, std::nullopt);
  const auto self = shared_from_this();
  core_.monitor.when([self] { return self->ended(); },
                     [self, &core = core_, error = std::move(error)] {
                       core.server->forget(self->connection_);
                       if (!error) return;
                       const control::Introduction& who = self->introduction_;
                       const Error loss = make_error(ErrorCode::peer_lost, "peer '{}' is lost: {}",
                                                     who.name, error->message);
                       core.log(LogLevel::warning, "{}", loss.message);
                       core.notifications->peer_lost({who.name, who.incarnation, loss});
                     });
}

}  // namespace railio::detail
