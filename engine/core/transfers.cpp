#include "engine/core/transfers.h"

#include <algorithm>

#include "engine/base/checked.h"
#include "engine/core/core.h"
#include "engine/core/notification_manager.h"
#include "engine/core/outbound_lane.h"
#include "engine/core/peer_state.h"
#include "engine/core/peers.h"
#include "engine/core/sessions.h"
#include "engine/core/wire.h"
#include "engine/lanes/lane_header.h"

namespace railio::detail {
namespace {

using Note = TransferState::Note;

bool note_fits_lane(const TransferState& transfer) {
  const bool direct = transfer.session->path == Path::direct;
  return transfer.job.note.size() <= (direct ? direct_text_bytes : packed_text_bytes);
}

bool is_in_flux(const std::shared_ptr<OutboundLane>& lane) {
  return !lane->is_ready() && !lane->is_down();
}

}  // namespace

Status Transfers::submit(const TransferPtr& transfer, Seconds deadline) {
  RAILIO_TRY(admit(*transfer, deadline));
  const std::uint64_t id = transfer->job.id = ++last_id_;
  ++unfinished_;
  ++core_.counters.transfers_submitted;
  transfer->peer->transfers.emplace(id, transfer);
  if (transfer->note != Note::none) transfer->peer->notes.take(id, transfer->job.note.size());
  if (SessionState* session = transfer->session.get()) {
    session->transfers.emplace(id, transfer);
    Sessions::hold(*session);
    transfer->job.bindings = &session->bindings;
  }
  const TimePoint now = core_.now();
  transfer->timer = core_.timers.at(later(now, deadline), [this, late = transfer.get()] {
    stop(*late,
         make_error(ErrorCode::deadline, "the transfer to {} is past its deadline{}",
                    late->peer->label(), late->gate ? ", and its GPU event has not fired" : ""));
  });
  if (!transfer->gate) {
    start(*transfer);
    return {};
  }
  gated_.push_back(transfer);
  gates_changed_ = now;
  core_.timers.cancel(gate_timer_);
  gate_timer_ = core_.timers.at(now, [this] { poll_gates(); });
  return {};
}

Status Transfers::admit(const TransferState& transfer, Seconds deadline) {
  RAILIO_TRY(core_.check_open());
  const PeerState& peer = *transfer.peer;
  RAILIO_TRY(to_status(peer.ended()));
  if (transfer.session) RAILIO_TRY(to_status(transfer.session->ended));
  if (!(deadline.count() > 0)) {
    return fail(ErrorCode::invalid_argument, "the deadline is {} s; it must be above 0",
                deadline.count());
  }
  if (transfer.note != Note::none &&
      !(*core_.options.notifications && peer.introduction().notifications)) {
    return fail(ErrorCode::unsupported, "the option notifications is off in {}",
                *core_.options.notifications ? peer.label() : "this engine");
  }
  if (transfer.note != Note::none && !peer.notes.has_room(transfer.job.note.size())) {
    return fail(ErrorCode::exhausted, "too many notifications to {} are under way; wait for some",
                peer.label());
  }
  if (unfinished_ >= *core_.options.max_transfers) {
    return fail(ErrorCode::exhausted,
                "{} transfers are under way; wait for some, or raise max_transfers", unfinished_);
  }
  return transfer.tag ? core_.notifications->reserve() : Status();
}

// A GPU event cannot wake us, and no thread may be parked on one.
void Transfers::poll_gates() {
  const TimePoint now = core_.now();
  for (TransferPtr& transfer : std::exchange(gated_, {})) {
    if (transfer->done()) continue;
    const Result<bool> fired = transfer->gate->fired();
    if (fired && !*fired) {
      gated_.push_back(std::move(transfer));
      continue;
    }
    gates_changed_ = now;
    transfer->gate.reset();
    fired ? start(*transfer) : fail_with(*transfer, about("after", fired.error()));
  }
  if (gated_.empty()) return;
  gate_timer_ =
      core_.timers.at(now + poll_interval(now - gates_changed_), [this] { poll_gates(); });
}

void Transfers::start(TransferState& transfer) {
  transfer.wants_lane() ? dispatch(transfer) : advance(transfer);
}

void Transfers::dispatch(TransferState& transfer) {
  if (!transfer.wants_lane()) return;
  const SessionPtr& session = transfer.session;
  if (!session->done()) return stall(session);
  ready_lanes_.clear();
  for (const auto& lane : session->lanes) {
    lane->open();
    if (lane->is_ready()) ready_lanes_.push_back(lane.get());
  }
  if (ready_lanes_.empty()) {
    if (std::ranges::any_of(session->lanes, is_in_flux)) return stall(session);
    return fail_with(transfer, session->lanes.front()->error());
  }

  size_chunks(transfer);
  const Plan& plan = transfer.job.plan;
  const bool large = cut(plan, transfer.handed_out, transfer.chunk_bytes).end < plan.bytes;
  // A lone write's notification can follow it down its lane, which saves a round trip.
  if (!large && transfer.handed_out == 0 && transfer.job.op == Op::write &&
      transfer.note == Note::due && note_fits_lane(transfer)) {
    transfer.note = Note::riding;
  }
  const std::size_t lanes = ready_lanes_.size();
  const std::size_t first = transfer.peer->rotation++;
  for (std::size_t i = 0; i < (large ? lanes : 1); ++i) {
    ready_lanes_[(first + i) % lanes]->enqueue(transfer, large, lanes);
  }
}

void Transfers::stall(const SessionPtr& session) {
  if (std::exchange(session->stalled, true)) return;
  core_.monitor.when(
      [session] {
        return session->ended ||
               (session->done() && (std::ranges::any_of(session->lanes, &OutboundLane::is_ready) ||
                                    std::ranges::none_of(session->lanes, is_in_flux)));
      },
      [this, session] {
        session->stalled = false;
        for (const auto& [id, transfer] : std::map(session->transfers)) {
          if (!transfer->gate && transfer->queued_on == 0) dispatch(*transfer);
        }
      });
}

void Transfers::size_chunks(TransferState& transfer) const {
  const Options& options = core_.options;
  if (transfer.session->path == Path::packed) {
    transfer.chunk_bytes =
        std::min<std::uint64_t>(*options.frame_bytes, transfer.peer->introduction().frame_bytes);
    return;
  }
  transfer.chunk_bytes = *options.chunk_bytes;
  if (*options.max_chunks == 0) return;
  transfer.chunk_bytes = std::max(transfer.chunk_bytes,
                                  divide_up(transfer.job.plan.largest_page, *options.max_chunks));
}

Chunk Transfers::take_chunk(TransferState& transfer) {
  const Plan& plan = transfer.job.plan;
  Chunk chunk{&transfer.job, cut(plan, transfer.handed_out, transfer.chunk_bytes)};
  if (chunk.range.size() > 0) chunk.pair = plan.block_at(chunk.range.begin)->pair;
  transfer.handed_out = chunk.range.end;
  ++transfer.in_flight;
  if (transfer.note == Note::riding) {
    transfer.note = Note::on_lane;
    chunk.notification = transfer.note_number = ++transfer.peer->last_notification;
  }
  return chunk;
}

void Transfers::chunk_ended(TransferState& transfer, const Chunk& chunk,
                            const std::optional<Error>& error) {
  --transfer.in_flight;
  if (error) {
    // No other code may hide that the peer's memory is in an unknown state.
    if (error->code == ErrorCode::peer_lost) transfer.failure = error;
    return fail_with(transfer, transfer.stopped.value_or(*error));
  }
  if (chunk.notification != 0) transfer.note = Note::none;
  advance(transfer);
}

void Transfers::notified(TransferState& transfer, const std::optional<Error>& error) {
  if (transfer.note != Note::asked) return;
  transfer.note = Note::none;
  if (error)
    transfer.failure = transfer.peer->lost() ? *error : about(transfer.peer->label(), *error);
  advance(transfer);
}

void Transfers::fail_with(TransferState& transfer, const Error& error) {
  if (!transfer.failure) transfer.failure = error;
  transfer.stopped ? advance(transfer) : stop(transfer, error);
}

void Transfers::stop(TransferState& transfer, const Error& why) {
  if (transfer.done() || transfer.stopped) return;
  const TransferPtr held = transfer.shared_from_this();
  transfer.stopped = why;
  if (!transfer.failure && (transfer.wants_lane() || transfer.gate)) transfer.failure = why;
  core_.timers.cancel(transfer.timer);
  advance(transfer);
  if (transfer.done()) return;
  // Half of the time goes to draining, which harms nobody, and half to the fence.
  transfer.timer = core_.timers.at(later(core_.now(), *core_.options.fence_timeout / 2),
                                   [this, held] { force(held); });
}

void Transfers::force(const TransferPtr& transfer) {
  const PeerPtr peer = transfer->peer;
  const Seconds timeout = *core_.options.fence_timeout;
  transfer->timer = core_.timers.at(later(core_.now(), timeout / 2), [peer, timeout] {
    peer->lose(make_error(ErrorCode::peer_lost,
                          "a transfer was stopped, and it confirmed no fence in {} s",
                          timeout.count()));
  });
  for (const auto& lane : peer->lanes()) {
    if (!lane->carries(*transfer)) continue;
    lane->close({ErrorCode::cancelled, "the lane was closed to stop another transfer"});
  }
}

void Transfers::advance(TransferState& transfer) {
  if (transfer.done() || transfer.in_flight > 0 || transfer.note == Note::asked) return;
  if (transfer.failure) return finish(transfer);
  if (transfer.gate || transfer.wants_lane()) return;
  transfer.note == Note::due ? notify(transfer) : finish(transfer);
}

void Transfers::notify(TransferState& transfer) {
  if (transfer.job.plan.bytes > 0 && !transfer.stopped && note_fits_lane(transfer)) {
    transfer.note = Note::riding;
    return dispatch(transfer);
  }
  if (send_note(transfer, transfer.note_error)) {
    transfer.note = Note::asked;
    return;
  }
  transfer.failure = transfer.peer->lost().value_or(make_error(
      ErrorCode::exhausted, "too many notifications to {} are waiting", transfer.peer->label()));
  finish(transfer);
}

bool Transfers::send_note(TransferState& transfer, const std::optional<Error>& error) {
  PeerState& peer = *transfer.peer;
  // One that may have arrived on a lane keeps its number, so that the peer can tell.
  const std::uint64_t number =
      transfer.note_number != 0 ? transfer.note_number : peer.last_notification + 1;
  if (!peer.try_send(
          control::Notify{transfer.job.id, 0, number, to_verdict(error), transfer.job.note})) {
    return false;
  }
  peer.last_notification = std::max(peer.last_notification, number);
  return true;
}

void Transfers::finish(TransferState& transfer) {
  const TransferPtr held = transfer.shared_from_this();
  // The report of a failure keeps its room until it is answered, though the transfer is final.
  if (transfer.note == Note::none || !send_note(transfer, transfer.failure)) {
    transfer.peer->notes.give_back(transfer.job.id);
  }
  transfer.note = Note::none;
  core_.timers.cancel(transfer.timer);
  --unfinished_;
  ++(transfer.failure ? core_.counters.transfers_failed : core_.counters.transfers_succeeded);
  if (transfer.tag) core_.notifications->finished({*transfer.tag, transfer.failure});

  // The handle and the lanes' queues may last long, so they are left with the outcome alone.
  const std::uint64_t id = transfer.job.id;
  transfer.job = {};
  transfer.gate.reset();
  transfer.finish(transfer.failure);
  std::exchange(transfer.peer, nullptr)->transfers.erase(id);
  if (const SessionPtr session = std::exchange(transfer.session, nullptr)) {
    session->transfers.erase(id);
    core_.sessions->release(*session);
  }
}

}  // namespace railio::detail
