#include "engine/peer/control_lanes.h"

#include <set>

namespace railio::detail {
namespace {

/// The port that has the peer's IP address may fail, and take one standby with it.
constexpr std::size_t wanted_standbys = 2;
/// Also those that are in use, and those that are closing.
constexpr std::size_t max_control_lanes = 2 * wanted_standbys + 1;
/// For the conversation's last messages to leave.
constexpr Duration control_linger = std::chrono::milliseconds(100);

}  // namespace

void ControlLanes::keep_standby(const LaneTable& data) {
  data_ = &data;
  if (peer_.ended()) return;
  std::vector<Route> covered;
  std::vector<const OutboundLane*> free_pairs;
  std::set<const Entry*> on_working_pairs;
  for (const LanePtr& lane : data.all()) {
    if (!lane->is_ready() || !lane->transport().is_one_sided) continue;
    const auto beside = std::ranges::find_if(lanes_, [&](const auto& each) {
      return each.second.transport == &lane->transport() && lane->has_rails_of(each.second.route);
    });
    if (beside == lanes_.end()) {
      free_pairs.push_back(lane.get());
    } else if (const Entry& entry = beside->second;
               on_working_pairs.insert(&entry).second && !entry.is_in_use && !entry.is_closing) {
      covered.push_back(entry.route);
    }
  }
  const auto next = std::ranges::find_if(free_pairs, [&](const OutboundLane* lane) {
    return std::ranges::none_of(covered, [route = lane->route()](Route other) {
      return other.rail == route.rail || other.peer_rail == route.peer_rail;
    });
  });
  if (covered.size() >= wanted_standbys || next == free_pairs.end()) return;
  if (runtime_.now() < backoff_.next_attempt())
    return runtime_.timers.set(timer_, backoff_.next_attempt(), [this] { keep_standby(*data_); });
  if (lanes_.size() < max_control_lanes) return open_beside(**next);
  // Only for lack of room, since one may still work where the lanes beside it do not.
  for (auto& [number, entry] : lanes_) {
    if (!entry.is_in_use && !on_working_pairs.contains(&entry)) close(entry);
  }
}

void ControlLanes::open_beside(const OutboundLane& lane) {
  const Route route{lane.route().rail, lane.route().peer_rail};
  const control::OpenControlLane request{++last_number_, lane.transport().name, route.rail,
                                         route.peer_rail};
  backoff_.opening();
  add(request.number, lane.transport(), route).dial(peer_, [request](Bytes address) {
    control::OpenControlLane whole = request;
    whole.address = std::move(address);
    return whole;
  });
}

LaneEnd& ControlLanes::add(std::uint64_t number, const Transport& transport, Route route) {
  Entry& entry = lanes_[number] = {&transport, route};
  entry.end = std::make_shared<LaneEnd>(
      context_, transport, route, data_ != nullptr, [this, number] { start(number); },
      std::bind_front(&ControlLanes::closed, peer_.share(this), number));
  entry.end->spec().only_messages = true;
  return *entry.end;
}

void ControlLanes::on(const control::OpenControlLane& request) {
  // A request leaves once a helper has made its lane, so the numbers come in any order.
  if (lanes_.contains(request.number)) return;
  const auto transport =
      check_lane_request(context_.transports, request.backend, request.listener_rail, false);
  if (!transport || !(*transport)->is_one_sided || lanes_.size() == 2 * max_control_lanes)
    return peer_.send(control::ControlLaneClosed{request.number});
  add(request.number, **transport, {request.listener_rail, request.dialler_rail})
      .accept(request.address, nullptr);
}

void ControlLanes::on(const control::ControlLaneOpened& answer) {
  if (const auto found = lanes_.find(answer.number); found != lanes_.end())
    found->second.end->answered(std::nullopt, answer.address);
}

void ControlLanes::start(std::uint64_t number) {
  Entry& entry = lanes_.at(number);
  std::unique_ptr<DirectLane>& lane = entry.end->lane().direct;
  if (!MessageStream::check(*lane)) return close(entry);
  Task on_first_bytes;
  if (data_ == nullptr) {
    peer_.send(control::ControlLaneOpened{number, lane->address()});
    on_first_bytes = [this, &entry] { context_.control.adopt(use(entry)); };
  }
  backoff_.became_ready(runtime_.now());
  entry.end->run(entry.stream->make_driver(std::move(lane), std::move(on_first_bytes)));
  if (data_ != nullptr) keep_standby(*data_);
}

control::MakeStream ControlLanes::use(Entry& entry) {
  entry.is_in_use = true;
  entry.stream->start_use();
  return std::bind_front(&MessageStream::make_stream, entry.stream);
}

bool ControlLanes::has_standby() const {
  return std::ranges::any_of(lanes_, [](const auto& each) { return each.second.stands_by(); });
}

std::vector<control::MakeStream> ControlLanes::take_standbys() {
  std::vector<control::MakeStream> streams;
  for (auto& [number, entry] : lanes_) {
    if (!entry.stands_by()) continue;
    streams.push_back(use(entry));
    entry.end->wake();
  }
  if (!streams.empty()) keep_standby(*data_);
  return streams;
}

void ControlLanes::close(Entry& entry) {
  entry.is_closing = true;
  entry.end->close();
}

void ControlLanes::on(const control::ControlLaneClosed& closed) {
  if (const auto found = lanes_.find(closed.number); found != lanes_.end()) close(found->second);
}

void ControlLanes::closed(std::uint64_t number, const std::optional<Error>& failure) {
  if (lanes_.erase(number) == 0) return;
  if (failure)
    runtime_.log(LogLevel::debug, "{}: a control lane has ended: {}", peer_.label(),
                 failure->message);
  peer_.send(control::ControlLaneClosed{number});
  if (data_ == nullptr) return;
  backoff_.failed(runtime_.now(), runtime_.random());
  keep_standby(*data_);
}

void ControlLanes::close_all() {
  runtime_.timers.cancel(timer_);
  for (auto& [number, entry] : lanes_) {
    if (entry.is_in_use) {
      runtime_.timers.add(control_linger, [end = entry.end] { end->close(); });
    } else {
      close(entry);
    }
  }
}

}  // namespace railio::detail
