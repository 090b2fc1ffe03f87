#include "engine/core/outbound_lane.h"

#include "engine/core/core.h"
#include "engine/core/peer_state.h"
#include "engine/core/transfers.h"
#include "engine/core/wire.h"
#include "engine/direct/direct_lanes.h"
#include "engine/packed/packed_lanes.h"

namespace railio::detail {
namespace {

constexpr Duration retry_delay = std::chrono::seconds(1);

/// std::function needs what it holds to be copyable.
template <class T>
std::shared_ptr<T> boxed(T value) {
  return std::make_shared<T>(std::move(value));
}

}  // namespace

OutboundLane::OutboundLane(Core& core, std::shared_ptr<PeerState> peer, std::uint32_t number,
                           std::size_t backend, Route route)
    : core_(core),
      peer_(std::move(peer)),
      backend_index_(backend),
      backend_(core.backends[backend]),
      route_(route),
      label_(fmt::format("{}, rail {}", peer_->label(), rail())),
      queue_(std::make_shared<LaneQueue>(*core.transfers, backend_.counters[route.rail], label_,
                                         *core.options.window_bytes)),
      name_{number, 0} {}

const std::string& OutboundLane::rail() const { return backend_.rails[route_.rail]; }

void OutboundLane::open() {
  wanted_again_ = state_ == State::closing || state_ == State::fencing;
  if (state_ != State::down || peer_->ended() || core_.now() < next_attempt_) return;
  state_ = State::opening;
  ++name_.generation;
  broke_ = peers_end_closed_ = requested_ = awaits_answer_ = false;
  const Seconds timeout = *core_.options.connect_timeout;
  timer_ = core_.timers.at(later(core_.now(), timeout), [self = shared_from_this(), timeout] {
    self->give_up(make_error(ErrorCode::deadline, "it did not open in {} s", timeout.count()));
  });
  auto spec = boxed(core_.place_lane(route_, true));
  id_ = spec->id;
  worker_ = spec->worker;
  if (backend_.needs_connection) {
    side_ = peer_->dial_again(shared_from_this());
  } else {
    attempt([&backend = backend_, spec] { return backend.open_lane(std::move(*spec)); },
            &OutboundLane::offer);
  }
}

void OutboundLane::attempt(std::function<LaneResult()> work,
                           void (OutboundLane::*then)(std::unique_ptr<Lane>)) {
  auto result = std::make_shared<LaneResult>();
  core_.offload([result, work = std::move(work)] { *result = work(); },
                [self = shared_from_this(), result, then, name = name_] {
                  const bool stands = self->state_ == State::opening && self->name_ == name;
                  if (*result) {
                    ((*self).*(stands ? then : &OutboundLane::discard))(std::move(**result));
                  } else if (stands) {
                    self->give_up(result->error());
                  }
                });
}

void OutboundLane::offer(std::unique_ptr<Lane> lane) {
  unconnected_ = std::move(lane);
  request(0, unconnected_->address());
}

void OutboundLane::request(ConnectionId side, Bytes address) {
  const control::OpenLane message{name_,        backend_.name,     route_.rail, route_.peer_rail,
                                  route_.index, std::move(address)};
  requested_ = awaits_answer_ = true;
  if (side == 0) {
    peer_->send(message);
  } else {
    core_.switchboard.send(side, message);
  }
}

void OutboundLane::opened(ConnectionId id, control::Party /*party*/) { request(id, {}); }

void OutboundLane::received(ConnectionId id, control::Message message) {
  if (const auto* answer = std::get_if<control::LaneOpened>(&message)) return on(*answer, id);
  give_up({ErrorCode::peer_lost, "the peer refused the connection"});
}

void OutboundLane::failed(ConnectionId /*id*/, control::Fault fault) { give_up(to_error(fault)); }

void OutboundLane::on(const control::LaneOpened& answer, ConnectionId side) {
  if (state_ != State::opening || side != side_ || !std::exchange(awaits_answer_, false)) return;
  if (const auto refusal = error_of(answer.verdict)) return give_up(about("the peer", *refusal));
  if (side == 0) {
    attempt(
        [lane = boxed(std::move(unconnected_)), address = answer.address]() -> LaneResult {
          RAILIO_TRY(connect_lane(**lane, address));
          return std::move(*lane);
        },
        &OutboundLane::start);
    return;
  }
  auto spec = boxed(LaneSpec{route_, true, id_, worker_,
                             as_lane(core_.switchboard.detach(std::exchange(side_, 0)))});
  if (!spec->connection) return give_up({ErrorCode::peer_lost, "the peer spoke out of turn"});
  attempt([&backend = backend_, spec] { return backend.open_lane(std::move(*spec)); },
          &OutboundLane::start);
}

void OutboundLane::start(std::unique_ptr<Lane> lane) {
  core_.timers.cancel(timer_);
  state_ = State::ready;
  auto driver =
      backend_.path == Path::direct
          ? make_direct_initiator(lane_as<DirectLane>(std::move(lane)), name_.generation, route_,
                                  core_.options, queue_, backend_.counters[route_.rail])
          : make_packed_initiator(lane_as<StreamLane>(std::move(lane)), name_.generation,
                                  *core_.buffers, queue_);
  core_.workers[worker_]->adopt(id_, std::move(driver),
                                [self = shared_from_this()](std::optional<Error> failure) {
                                  self->our_end_closed(std::move(failure));
                                });
}

void OutboundLane::give_up(const Error& error) {
  if (state_ != State::opening) return;
  const auto self = shared_from_this();
  core_.timers.cancel(timer_);
  if (side_ != 0) core_.switchboard.close(std::exchange(side_, 0));
  if (unconnected_) discard(std::move(unconnected_));
  // No work was ever posted, so there is no fence to wait for.
  if (requested_) peer_->send(control::CloseLane{name_});
  state_ = State::down;
  next_attempt_ = core_.now() + retry_delay;
  error_ = peer_->lost().value_or(about(fmt::format("{}: cannot open a lane", label_), error));
  if (!peer_->ended()) core_.log(LogLevel::warning, "{}", error_.message);
}

void OutboundLane::discard(std::unique_ptr<Lane> lane) {
  core_.offload([lane = boxed(std::move(lane))] { lane->reset(); });
}

void OutboundLane::enqueue(TransferState& transfer, bool large, std::size_t lanes) {
  if (large ? queue_->push_large(transfer, lanes) : queue_->push_small(transfer)) {
    core_.workers[worker_]->wake(id_);
  }
}

void OutboundLane::close(const Error& why) {
  if (state_ == State::opening) {
    give_up(why);
  } else if (state_ == State::ready) {
    error_ = about(label_, why);
    core_.workers[worker_]->retire(id_);
    stop_taking_work();
  } else if (state_ == State::fencing && peer_->lost()) {
    fenced();
  }
}

void OutboundLane::on(const control::LaneClosed& closed) {
  peers_end_closed_ = true;
  const auto reason = error_of(closed.verdict);
  if (state_ == State::fencing) {
    // All that we saw was the stream ending. The peer knows why.
    if (reason && error_.code == ErrorCode::peer_lost)
      error_ = about(label_ + ": the peer", *reason);
    return fenced();
  }
  broke_ |= state_ == State::ready;
  close(about("the peer", reason.value_or(Error{ErrorCode::closed, "it closed the lane"})));
}

void OutboundLane::stop_taking_work() {
  state_ = State::closing;
  for (const auto& transfer : queue_->take_waiting()) core_.transfers->dispatch(*transfer);
}

void OutboundLane::our_end_closed(std::optional<Error> failure) {
  // What our own NIC reports is nearer the root than the flush that the peer saw.
  if (failure && (state_ == State::ready || (broke_ && failure->code != ErrorCode::peer_lost))) {
    error_ = about(label_, *failure);
    broke_ = true;
  }
  if (state_ == State::ready) stop_taking_work();
  state_ = State::fencing;
  if (peers_end_closed_ || peer_->lost()) return fenced();
  peer_->send(control::CloseLane{name_});
  const Seconds timeout = *core_.options.fence_timeout;
  timer_ = core_.timers.at(later(core_.now(), timeout), [peer = peer_, timeout, cause = error_] {
    peer->lose(make_error(ErrorCode::peer_lost, "it confirmed no fence in {} s, after: {}",
                          timeout.count(), cause.message));
  });
}

void OutboundLane::fenced() {
  core_.timers.cancel(timer_);
  state_ = State::down;
  const bool own_fault = broke_ && error_.code != ErrorCode::peer_lost;
  if (own_fault || (broke_ && !peer_->lost())) {
    count(backend_.counters[route_.rail].errors);
    core_.log(LogLevel::error, "{}", error_.message);
  }
  // Without the peer's word, nothing is known of its memory.
  if (!peers_end_closed_ || (!own_fault && peer_->lost())) error_ = peer_->lost().value_or(error_);
  if (error_.code == ErrorCode::peer_lost && !peer_->lost()) error_.code = ErrorCode::device;
  queue_->fail_in_flight(Error(error_));
  if (wanted_again_) open();
}

}  // namespace railio::detail
