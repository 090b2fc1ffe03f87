#include "engine/routing/inbound_lanes.h"

#include "engine/transport/data_path.h"
#include "engine/transport/wire.h"

namespace railio::detail {

Result<const Transport*> InboundLanes::check(const control::OpenLane& request,
                                             ConnectionId connection) const {
  auto transport = check_lane_request(context_.transports, request.backend, request.listener_rail,
                                      connection != 0);
  RAILIO_TRY(transport);
  if (request.priority >= priorities.size())
    return fail(ErrorCode::invalid_argument, "there is no priority {}", request.priority);
  if (lanes_.contains(request.lane))
    return fail(ErrorCode::invalid_argument, "lane {} is open already", request.lane.number);
  if (lanes_.size() < limits::lanes_per_peer) return transport;
  return fail(ErrorCode::exhausted, "it gives a peer at most {} lanes", limits::lanes_per_peer);
}

void InboundLanes::on(const control::OpenLane& request, ConnectionId connection) {
  const control::LaneName name = request.lane;
  const auto transport = check(request, connection);
  const control::LaneOpened answer{name, to_wire(error_of(transport)), {}};
  std::unique_ptr<StreamLane> stream;
  if (connection != 0) {
    // A lane's own connection is answered at once, since nothing else may be sent on it after.
    context_.control.plane().send(connection, answer);
    stream = context_.control.detach(connection);
    if (!transport || !stream) return;
  }
  if (!transport) return peer_.send(answer);
  const Route route{request.listener_rail, request.dialler_rail, request.index,
                    static_cast<Priority>(request.priority)};
  const auto end = std::make_shared<LaneEnd>(
      context_, **transport, route, false, [=, this] { start(name, route); },
      std::bind_front(&InboundLanes::closed, peer_.share(this), name));
  lanes_[name] = {*transport, route.rail, end};
  end->accept(request.address, std::move(stream));
}

void InboundLanes::start(control::LaneName name, Route route) {
  const Transport& transport = *lanes_.at(name).transport;
  LaneEnd& end = *lanes_.at(name).end;
  if (!transport.needs_connection)
    peer_.send(control::LaneOpened{name, {}, end.lane().get()->address()});
  end.run(transport.lane_path->make_target(
      std::move(end.lane()), {peer_, transport, route, name.generation, end.buffers()},
      make_host_(transport.rails[route.rail])));
}

void InboundLanes::on(const control::CloseLane& request) {
  const auto found = lanes_.find(request.lane);
  found != lanes_.end() ? close(found->second, std::nullopt)
                        : peer_.send(control::LaneClosed{request.lane, {}});
}

void InboundLanes::close(Entry& lane, std::optional<Error> reason) {
  if (std::exchange(lane.closing, true)) return;
  lane.reason = std::move(reason);
  lane.end->close();
}

void InboundLanes::close_all() {
  for (auto& [name, lane] : lanes_) close(lane, std::nullopt);
}

void InboundLanes::fence(std::string_view cause, Task fenced) {
  // On other lanes this engine makes the copies itself, and a gate has stopped those.
  std::set<control::LaneName> open;
  for (auto& [name, lane] : lanes_) {
    if (!lane.transport->is_one_sided) continue;
    open.insert(name);
    close(lane, make_error(ErrorCode::closed, "{}, and this engine did not let go in time", cause));
  }
  if (open.empty()) return fenced();
  fences_.push_back({std::move(open), std::move(fenced)});
}

void InboundLanes::closed(control::LaneName name, const std::optional<Error>& failure) {
  const Entry lane = lanes_.extract(name).mapped();
  if (failure && !lane.closing) {
    // A lane that ran has its root cause reported by the initiator.
    const bool warns = !lane.end->has_run() && !from_backend(*failure).is_expected;
    context_.runtime.log(warns ? LogLevel::warning : LogLevel::info, "a lane of '{}' has ended: {}",
                         peer_.introduction().name, failure->message);
  }
  peer_.send(control::LaneClosed{name, to_wire(lane.closing ? lane.reason : failure)});
  fences_.remove_if([name](Fence& fence) {
    fence.open.erase(name);
    if (fence.open.empty()) fence.fenced();
    return fence.open.empty();
  });
  peer_.check_progress();
}

}  // namespace railio::detail
