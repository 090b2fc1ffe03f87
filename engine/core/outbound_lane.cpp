#include "engine/core/outbound_lane.h"

#include "engine/core/core.h"
#include "engine/core/peer_state.h"
#include "engine/core/transfers.h"
#include "engine/core/wire.h"
#include "engine/direct/direct_lanes.h"
#include "engine/packed/packed_lanes.h"

namespace railio::detail {
namespace {

constexpr Duration overdue_after = std::chrono::seconds(1);
constexpr Duration first_back_off = std::chrono::milliseconds(50);
/// For a lane that does not open, and for one that opens and then breaks again.
constexpr Duration longest_back_off = std::chrono::seconds(5);
constexpr Duration longest_flapping_back_off = std::chrono::seconds(1);
/// A lane that has lasted this long is tried again at once.
constexpr Duration steady_after = std::chrono::seconds(2);
constexpr unsigned most_patience_factor = 16;
constexpr Duration patience_wears_off_after = std::chrono::minutes(1);

std::string name_both(const std::string& ours, const std::string& theirs) {
  return ours == theirs ? ours : fmt::format("{} to {:.64}", ours, theirs);
}

/// std::function needs what it holds to be copyable.
template <class T>
std::shared_ptr<T> boxed(T value) {
  return std::make_shared<T>(std::move(value));
}

}  // namespace

OutboundLane::OutboundLane(Core& core, std::shared_ptr<PeerState> peer, std::uint32_t number,
                           std::size_t backend, Route route, const control::BackendOffer& offer)
    : core_(core),
      peer_(std::move(peer)),
      backend_index_(backend),
      backend_(core.backends[backend]),
      route_(route),
      offer_(offer),
      rails_(name_both(backend_.rails[route.rail].name, offer.rails[route.peer_rail])),
      label_(fmt::format("{}, rail {}", peer_->label(), rails_)),
      queue_(std::make_shared<LaneQueue>(*core.transfers, backend_.counters[route.rail],
                                         backend_.paths[route.rail], label_,
                                         [this] { become_ready(); })),
      name_{number, 0} {}

void OutboundLane::enter(State state) {
  state_ = state;
  if (state == State::opening || state == State::probing) return;
  if (state != State::ready) queue_->clear();
  core_.timers.cancel(timer_);
  core_.timers.cancel(overdue_timer_);
  overdue_ = false;
  peer_->lanes_changed();
}

void OutboundLane::record_failure() {
  const TimePoint now = core_.now();
  const bool was_ready = ready_since_ != never;
  if (was_ready && now - ready_since_ >= steady_after) back_off_ = {};
  if (was_ready && now - ready_since_ >= patience_wears_off_after)
    patience_factor_ = std::max(1U, patience_factor_ / 2);
  after_stall_ = false;
  if (!was_ready) back_off_ = std::max(back_off_, first_back_off);
  back_off_ = std::min(back_off_, was_ready ? longest_flapping_back_off : longest_back_off);
  // Lanes that failed together must not all come back together.
  next_attempt_ =
      now + back_off_ - back_off_ / 1024 * static_cast<int>(core_.platform.random() % 256);
  back_off_ = std::max(2 * back_off_, first_back_off);
  failed_ = true;
}

void OutboundLane::forgive() {
  if (is_down() && core_.now() >= next_attempt_) failed_ = false;
}

void OutboundLane::end_back_off() {
  if (!failed_ || is_ruled_out()) return;
  back_off_ = {};
  next_attempt_ = {};
}

void OutboundLane::open() {
  if (state_ != State::down || !peer_->needs_lanes() || core_.now() < next_attempt_) return;
  ready_since_ = never;
  enter(State::opening);
  ++name_.generation;
  abandoned_ = std::make_shared<std::atomic<bool>>(false);
  broke_ = peers_end_closed_ = requested_ = awaits_answer_ = false;
  const Seconds timeout = *core_.options.connect_timeout;
  timer_ = core_.timers.at(later(core_.now(), timeout), [self = shared_from_this(), timeout] {
    self->give_up(
        make_error(ErrorCode::deadline, "{} in {} s",
                   self->state_ == State::probing ? "its probe got no answer" : "it did not open",
                   timeout.count()));
  });
  overdue_timer_ = core_.timers.at(core_.now() + overdue_after, [self = shared_from_this()] {
    self->overdue_ = true;
    self->peer_->lanes_changed();
  });
  auto spec = boxed(core_.place_lane(backend_, route_, true));
  spec->peer_description = offer_.description;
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
  core_.offload(
      [result, work = std::move(work), abandoned = abandoned_] {
        *result = *abandoned ? fail(ErrorCode::cancelled, "it was given up") : work();
      },
      [self = shared_from_this(), result, then, name = name_] {
        const bool stands = self->state_ == State::opening && self->name_ == name;
        if (*result) {
          ((*self).*(stands ? then : &OutboundLane::discard))(std::move(**result));
        } else if (stands) {
          self->give_up(result->error());
        }
      },
      Executor::Kind::connecting);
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
                             as_lane(core_.switchboard.detach(std::exchange(side_, 0))),
                             offer_.description});
  if (!spec->connection) return give_up({ErrorCode::peer_lost, "the peer spoke out of turn"});
  attempt([&backend = backend_, spec] { return backend.open_lane(std::move(*spec)); },
          &OutboundLane::start);
}

void OutboundLane::start(std::unique_ptr<Lane> lane) {
  enter(State::probing);
  Worker& worker = *core_.workers[worker_];
  const Pace::Limits pace = backend_.pace_limits(core_.options, patience_factor_);
  if (backend_.path == Path::direct) reads_ = static_cast<DirectLane&>(*lane).limits().reads;
  auto driver =
      backend_.path == Path::direct
          ? make_direct_initiator(lane_as<DirectLane>(std::move(lane)),
                                  {name_.generation, backend_index_, route_, pace, peer_->id()},
                                  core_.options, queue_, backend_.counters[route_.rail])
          : make_packed_initiator(lane_as<StreamLane>(std::move(lane)), name_.generation, pace,
                                  worker.buffers(), queue_);
  worker.adopt({id_, &backend_, route_.rail}, std::move(driver),
               [self = shared_from_this()](std::optional<Error> failure) {
                 self->our_end_closed(std::move(failure));
               });
  // A stream has carried the request for it, which is probe enough.
  if (backend_.path == Path::packed) become_ready();
}

void OutboundLane::become_ready() {
  if (state_ != State::probing) return;
  if (std::exchange(after_stall_, false))
    patience_factor_ = std::min(4 * patience_factor_, most_patience_factor);
  if (std::exchange(failed_, false)) core_.log(LogLevel::info, "{} works again", label_);
  worked_ = true;
  ready_since_ = core_.now();
  enter(State::ready);
}

void OutboundLane::give_up(const Error& error) {
  if (state_ != State::opening && state_ != State::probing) return;
  const auto self = shared_from_this();
  // Whether the peer is lost is for the control link to say.
  const ErrorCode code = error.code == ErrorCode::peer_lost ? ErrorCode::device : error.code;
  const bool rules_out = code == ErrorCode::not_found && !worked_;
  error_ = peer_->lost().value_or(
      rules_out ? error : make_error(code, "{}: cannot open a lane: {}", label_, error.message));
  // One lane speaks for its pair of rails, and only once.
  const bool is_news = !failed_ && route_.index == 0 && !peer_->ended() && !rules_out;
  core_.log(is_news ? LogLevel::warning : LogLevel::debug, "{}", error_.message);
  record_failure();
  if (rules_out) next_attempt_ = never;
  if (state_ == State::probing) {
    core_.workers[worker_]->retire(id_);
    return enter(State::closing);
  }
  *abandoned_ = true;
  if (side_ != 0) core_.switchboard.close(std::exchange(side_, 0));
  if (unconnected_) discard(std::move(unconnected_));
  if (requested_) peer_->send(control::CloseLane{name_});
  enter(State::down);
}

void OutboundLane::discard(std::unique_ptr<Lane> lane) {
  core_.offload([lane = boxed(std::move(lane))] { lane->reset(); });
}

void OutboundLane::enqueue(TransferState& transfer, bool large, std::size_t lanes) {
  // It has just stopped, and its peer is about to deal all waiting transfers out again.
  if (!is_ready()) return;
  if (large ? queue_->push_large(transfer, lanes) : queue_->push_small(transfer)) {
    core_.workers[worker_]->wake(id_);
  }
}

void OutboundLane::clear_queue() {
  queue_->clear();
  if (is_ready()) core_.workers[worker_]->wake(id_);
}

void OutboundLane::close(const Error& why) {
  if (state_ == State::opening || state_ == State::probing) {
    give_up(why);
  } else if (state_ == State::ready) {
    error_ = about(label_, why);
    core_.workers[worker_]->retire(id_);
    enter(State::closing);
  } else if (state_ == State::fencing && peer_->lost()) {
    fenced();
  }
}

void OutboundLane::on(const control::LaneClosed& closed) {
  peers_end_closed_ = true;
  const auto reason = error_of(closed.verdict);
  // All that we see of a stream is that it has ended. The peer knows why.
  if (reason && broke_ && backend_.path == Path::packed)
    error_.message += "; the peer says: " + reason->message;
  if (state_ == State::fencing) return fenced();
  if (state_ == State::ready) {
    broke_ = true;
    record_failure();
  }
  close(about("the peer", reason.value_or(Error{ErrorCode::closed, "it closed the lane"})));
}

void OutboundLane::our_end_closed(std::optional<Error> failure) {
  if (ready_since_ == never) {
    if (failure) give_up(*failure);
    // No work was ever posted, so there is no fence to wait for.
    peer_->send(control::CloseLane{name_});
    return enter(State::down);
  }
  // What our own NIC reports is nearer the root than the flush that the peer saw.
  if (failure && (state_ == State::ready || (broke_ && backend_.path == Path::direct))) {
    error_ = about(label_, *failure);
    broke_ = true;
  }
  if (state_ == State::ready) record_failure();
  if (queue_->has_stalled()) {
    after_stall_ = true;
    count(backend_.counters[route_.rail].stalls);
  }
  enter(State::fencing);
  if (queue_->has_stalled() && backend_.path == Path::direct) {
    peer_->fail_idle_lanes(backend_index_, route_);
  }
  queue_->cut_off_chunks();
  if (peers_end_closed_ || peer_->lost()) return fenced();
  // No time is set for the answer. Heartbeats bound the wait, and so does each transfer's deadline.
  peer_->send(control::CloseLane{name_});
}

void OutboundLane::fail_if_idle() {
  if (!is_ready() || chunks_in_flight() > 0) return;
  record_failure();
  close({ErrorCode::device, "another lane between the same ports has failed"});
}

void OutboundLane::fenced() {
  enter(State::down);
  const std::optional<Error>& loss = peer_->lost();
  if (broke_ && !loss) {
    count(backend_.counters[route_.rail].errors);
    if (chunks_in_flight() > 0) ++core_.counters.failovers;
    core_.log(LogLevel::warning, "{}", error_.message);
  }
  if (loss) {
    queue_->abandon_chunks(*loss);
  } else {
    queue_->give_back_chunks(Error(error_));
  }
}

}  // namespace railio::detail
