#include "engine/core/peer_state.h"

#include "engine/core/core.h"
#include "engine/core/notification_manager.h"
#include "engine/core/outbound_lane.h"
#include "engine/core/peers.h"
#include "engine/core/transfers.h"
#include "engine/core/wire.h"
#include "engine/lanes/lane_header.h"

namespace railio::detail {

PeerState::PeerState(Core& core, ConnectionId connection, control::Endpoint endpoint,
                     control::Party party)
    : regions(core, *this),
      core_(core),
      connection_(connection),
      endpoint_(std::move(endpoint)),
      party_(std::move(party)),
      label_(
          fmt::format("peer '{}' at {}", party_.introduction.name, to_string(endpoint_.address))),
      reached_(core.switchboard.plane().dialled(connection).value_or(endpoint_.address)) {}

void PeerState::received(ConnectionId /*id*/, control::Message message) {
  if (const auto* list = std::get_if<control::RegionList>(&message)) {
    regions.on(*list);
  } else if (const auto* region = std::get_if<control::RegionClosed>(&message)) {
    regions.on(*region);
  } else if (const auto* opened = std::get_if<control::LaneOpened>(&message)) {
    if (OutboundLane* lane = lane_named(opened->lane)) lane->on(*opened, 0);
  } else if (const auto* closed = std::get_if<control::LaneClosed>(&message)) {
    if (OutboundLane* lane = lane_named(closed->lane)) lane->on(*closed);
  } else if (const auto* notified = std::get_if<control::Notified>(&message)) {
    notes.give_back(notified->transfer);
    if (const auto found = transfers.find(notified->transfer); found != transfers.end()) {
      core_.transfers->notified(*found->second, error_of(notified->verdict));
    }
  } else if (std::holds_alternative<control::Goodbye>(message)) {
    disconnect(make_error(ErrorCode::peer_lost, "{} has closed", label_), true);
  } else if (const auto* refusal = std::get_if<control::Refusal>(&message)) {
    lose(make_error(ErrorCode::peer_lost, "it refused us: {}", refusal->text.substr(0, 512)));
  } else {
    lose(protocol_error("it sent a message that only a dialler sends").value());
  }
}

void PeerState::failed(ConnectionId /*id*/, control::Fault fault) { lose(to_error(fault)); }

// News of an earlier generation is about a lane that is no more.
OutboundLane* PeerState::lane_named(control::LaneName name) {
  const bool current = name.number < lanes_.size() && lanes_[name.number]->name() == name;
  return current ? lanes_[name.number].get() : nullptr;
}

std::shared_ptr<OutboundLane> PeerState::lane(std::size_t backend, Route route) {
  for (const auto& lane : lanes_) {
    if (lane->backend() == backend && lane->route() == route) return lane;
  }
  if (lanes_.size() == limits::lanes_per_peer) return nullptr;
  return lanes_.emplace_back(std::make_shared<OutboundLane>(
      core_, shared_from_this(), static_cast<std::uint32_t>(lanes_.size()), backend, route));
}

bool PeerState::try_send(const control::Message& message) {
  return !lost_ && core_.switchboard.send(connection_, message);
}

void PeerState::send(const control::Message& message) {
  if (lost_ || try_send(message)) return;
  // Not at once: the caller is in the middle of something.
  core_.monitor.when([] { return true; },
                     [self = shared_from_this()] {
                       self->lose({ErrorCode::exhausted, "it does not read what it is sent"});
                     });
}

ConnectionId PeerState::dial_again(std::shared_ptr<Observer> observer) {
  return core_.switchboard.dial({reached_, id(), endpoint_.key}, party_.connection,
                                std::move(observer));
}

void PeerState::close(const Error& why) {
  if (ended_) return;
  end(why);
  const auto self = shared_from_this();
  // Hanging up would drop the notifications that have not left yet.
  const auto out_of_time = std::make_shared<bool>(false);
  const Timers::Id timer = core_.timers.at(later(core_.now(), *core_.options.fence_timeout),
                                           [out_of_time] { *out_of_time = true; });
  core_.monitor.when(
      [self, out_of_time] {
        return self->transfers.empty() && (self->notes.empty() || self->lost_ || *out_of_time);
      },
      [self, why, timer] {
        self->core_.timers.cancel(timer);
        self->try_send(control::Goodbye{});
        self->disconnect(why, false);
      });
}

void PeerState::lose(const Error& cause) {
  if (lost_) return;
  const Error loss = make_error(ErrorCode::peer_lost, "{} is lost: {}", label_, cause.message);
  core_.log(LogLevel::warning, "{}", loss.message);
  disconnect(loss, !ended_);
}

void PeerState::end(const Error& why) {
  if (ended_) return;
  ended_ = why;
  core_.peers->retire(*this);
  regions.end(why);
  for (const auto& [id, transfer] : std::map(transfers)) core_.transfers->stop(*transfer, why);
}

void PeerState::disconnect(const Error& why, bool report) {
  if (lost_) return;
  const auto self = shared_from_this();
  lost_ = why;
  core_.switchboard.close(connection_);
  end(why);
  for (const auto& lane : lanes_) lane->close(why);
  for (const auto& [id, transfer] : std::map(transfers)) core_.transfers->notified(*transfer, why);
  core_.monitor.when(
      [self] {
        return self->transfers.empty() &&
               std::ranges::all_of(self->lanes_, [](const auto& lane) { return lane->is_down(); });
      },
      [self, &core = core_, why, report] {
        self->cached_sessions.clear();
        self->regions.clear();
        self->lanes_.clear();
        self->finish();
        core.peers->forget();
        if (report) core.notifications->peer_lost({self->introduction().name, self->id(), why});
      });
}

}  // namespace railio::detail
