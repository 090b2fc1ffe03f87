#include "engine/core/transfers.h"

#include <algorithm>

#include "engine/core/core.h"
#include "engine/core/notification_manager.h"
#include "engine/core/outbound_lane.h"
#include "engine/core/paths.h"
#include "engine/core/peer_state.h"
#include "engine/core/peers.h"
#include "engine/core/sessions.h"
#include "engine/core/wire.h"
#include "engine/lanes/lane_header.h"

namespace railio::detail {
namespace {

using AtomicStep = TransferState::AtomicStep;
using Note = TransferState::Note;

/// A transfer that breaks this many lanes in a row is itself at fault, and would break them all.
constexpr unsigned most_strikes = 6;
/// For a read that its caller has given up. Closing its lanes fits in the rest of 50 ms.
constexpr Seconds read_drain_time{0.02};

std::string what_it_awaits(const TransferState& transfer) {
  if (transfer.after) return ", and its GPU event has not fired";
  if (!transfer.session || !transfer.session->routing->ready_lanes().empty()) return "";
  return ", and no rail works: " + transfer.session->routing->explain();
}

Error too_many_notes(const PeerState& peer) {
  return make_error(ErrorCode::exhausted,
                    "too many notifications to {} are under way; wait for some", peer.label());
}

Error unknown_outcome(const Error& cause) {
  return about("the atomic may or may not have been executed, so its outcome is unknown", cause);
}

bool is_read(const TransferState& transfer) { return transfer.job.op == Op::read; }

bool is_held_back(const TransferState& transfer) {
  return transfer.peer->abandoned.holds_back(transfer.job.id);
}

/// Even the report of a failure would tell the peer that this engine has let go of its memory.
bool awaits_peer(const TransferState& transfer) {
  return transfer.is_under_way() || (transfer.note != Note::none && is_held_back(transfer));
}

std::size_t note_size(const TransferState& transfer) {
  constexpr std::size_t encoded_id_bytes = 9;
  return transfer.renewal ? transfer.renewal->leases.size() * encoded_id_bytes
                          : transfer.job.note.size();
}

}  // namespace

Status Transfers::submit(const TransferPtr& transfer, Seconds deadline) {
  RAILIO_TRY(admit(*transfer, deadline));
  const std::uint64_t id = transfer->job.id = ++last_id_;
  const TimePoint now = core_.now();
  core_.meter.submitted(*transfer, now);
  PeerState& peer = *transfer->peer;
  peer.transfers.emplace(id, transfer);
  if (transfer->note != Note::none) peer.notes.take(id, note_size(*transfer));
  if (transfer->job.lease != 0) peer.claims.add(*transfer);
  if (SessionState* session = transfer->session.get()) {
    session->transfers.emplace(id, transfer);
    Sessions::hold(*session);
    transfer->job.bindings = &session->bindings;
  }
  transfer->deadline = later(now, deadline);
  transfer->timer = core_.timers.at(transfer->deadline, [this, late = transfer.get()] {
    stop(*late, make_error(ErrorCode::deadline, "the transfer to {} is past its deadline{}",
                           late->peer->label(), what_it_awaits(*late)));
  });
  if (transfer->after) {
    core_.gpu_events.add(transfer, transfer->after,
                         [this, own = transfer.get()](const Status& fired) {
                           fired ? proceed(*own) : fail_with(*own, fired.error());
                         });
  }
  proceed(*transfer);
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
  if (transfer.note != Note::none && !transfer.renewal &&
      !(*core_.options.notifications && peer.introduction().notifications)) {
    return fail(ErrorCode::unsupported, "the option notifications is off in {}",
                *core_.options.notifications ? peer.label() : "this engine");
  }
  if (transfer.note != Note::none && !peer.notes.has_room(note_size(transfer))) {
    return fail(too_many_notes(peer));
  }
  const Stats& counters = core_.counters;
  if (const auto count = counters.transfers_queued + counters.transfers_moving;
      count >= *core_.options.max_transfers) {
    return fail(ErrorCode::exhausted,
                "{} transfers are under way; wait for some, or raise max_transfers", count);
  }
  if (transfer.job.lease != 0) RAILIO_TRY(peer.claims.admit(transfer.job.lease));
  return transfer.tag ? core_.notifications->reserve(*transfer.tag) : Status();
}

void Transfers::proceed(TransferState& transfer) {
  if (transfer.done()) {
    if (transfer.peer && !awaits_peer(transfer)) retire(transfer);
    return;
  }
  if (!transfer.failure && is_held_back(transfer)) return;
  if (transfer.wants_lane()) return dispatch(transfer);
  if (transfer.is_under_way()) {
    if (transfer.out_of_time && transfer.unfenced == transfer.in_flight) abandon(transfer);
    return;
  }
  // Its last chunk may have come just as its time ran out.
  if (transfer.out_of_time && transfer.note == Note::due && !transfer.failure)
    transfer.failure = transfer.stopped;
  if (transfer.failure) return finish(transfer);
  if (transfer.after) return;
  transfer.note == Note::due ? notify(transfer) : finish(transfer);
}

const BackendSlot& Transfers::backend_of(const TransferState& transfer) const {
  return core_.backends[transfer.session->routing->backend()];
}

bool Transfers::may_ride(const TransferState& transfer) const {
  const std::size_t room =
      backend_of(transfer).path == Path::direct ? direct_text_bytes : packed_text_bytes;
  return transfer.job.note.size() <= room && transfer.expect == 0 &&
         (transfer.job.lease == 0 || transfer.peer->claims.may_notify(transfer));
}

bool Transfers::passes_lease(TransferState& transfer, Path path) {
  Claims& claims = transfer.peer->claims;
  if (!claims.may_move(transfer, path)) return false;
  const Status allowed = claims.check_terms(transfer);
  if (!allowed) fail_with(transfer, about(transfer.peer->label(), allowed.error()));
  return allowed.has_value();
}

void Transfers::dispatch(TransferState& transfer) {
  if (transfer.queued || transfer.after) return;
  if (transfer.atomic_step == AtomicStep::due) return dispatch_atomic(transfer);
  const std::vector<OutboundLane*>& lanes = transfer.session->routing->ready_lanes();
  if (transfer.note == Note::riding &&
      (transfer.bytes_left() > 0 || lanes.empty() || !may_ride(transfer))) {
    // It was meant for other lanes.
    transfer.note = Note::due;
    if (!transfer.wants_lane()) return proceed(transfer);
  }
  if (lanes.empty()) return;
  if (transfer.session->mapping.step != SessionState::Mapped::Step::over &&
      backend_of(transfer).shares_memory) {
    return core_.sessions->map_if_due(transfer.session);
  }
  choose_path(transfer, core_);
  // A mapped read is like a NIC's, in that the owner does not see it start.
  const bool reads_unseen = transfer.maps && transfer.job.op == Op::read;
  if (transfer.job.lease != 0 && transfer.bytes_left() > 0 &&
      !passes_lease(transfer, reads_unseen ? Path::direct : transfer.path)) {
    return;
  }
  const bool large = transfer.lost_bytes > 0 ||
                     cut_chunk(transfer, transfer.handed_out).range.end < transfer.job.plan.bytes;
  // A lone write's notification can follow it down its lane, which saves a round trip. A mapped one
  // is right only if this engine still waits for it afterwards, so its notification comes then.
  if (!large && !transfer.maps && transfer.handed_out == 0 && transfer.job.op == Op::write &&
      transfer.note == Note::due && may_ride(transfer)) {
    transfer.note = Note::riding;
  }
  if (!large) return queue_on_one(transfer, lanes);
  transfer.queued = true;
  const std::size_t first = transfer.peer->rotation++;
  for (std::size_t i = 0; i < lanes.size(); ++i) {
    lanes[(first + i) % lanes.size()]->enqueue(transfer, true, lanes.size());
  }
}

void Transfers::queue_on_one(TransferState& transfer, const std::vector<OutboundLane*>& lanes) {
  transfer.queued = true;
  const std::size_t first = transfer.peer->rotation++;
  OutboundLane* soonest = lanes[first % lanes.size()];
  for (std::size_t i = 1; i < lanes.size(); ++i) {
    OutboundLane* lane = lanes[(first + i) % lanes.size()];
    if (lane->backlog() < soonest->backlog()) soonest = lane;
  }
  soonest->enqueue(transfer, false, 1);
}

void Transfers::dispatch_atomic(TransferState& transfer) {
  const Job& job = transfer.job;
  const AtomicOp& atomic = *transfer.atomic;
  PeerState& peer = *transfer.peer;
  // As on the direct path, since it must never have to be sent again.
  if (job.lease != 0 && !passes_lease(transfer, Path::direct)) return;
  if (atomic.on_nic) {
    const std::vector<OutboundLane*>& lanes = transfer.session->routing->ready_lanes();
    if (lanes.empty()) return;
    if (backend_of(transfer).path == Path::direct) return queue_on_one(transfer, lanes);
    return fail_with(transfer, protocol_error("it offers a NIC's atomics with no NIC").value());
  }
  // The control link delivers each message exactly once, even across a break.
  if (peer.try_send(control::RunAtomic{job.id, job.lease, job.bindings->remote_id[atomic.pair],
                                       atomic.offset, atomic.swaps, atomic.operand,
                                       atomic.expected})) {
    transfer.atomic_step = AtomicStep::sent;
    core_.meter.moves(transfer.record);
    return;
  }
  fail_with(transfer,
            peer.lost().value_or(make_error(ErrorCode::exhausted,
                                            "too many requests to {} are waiting", peer.label())));
}

Chunk Transfers::take_chunk(TransferState& transfer) {
  core_.meter.moves(transfer.record);
  Chunk chunk{&transfer.job, {}};
  if (transfer.atomic) {
    transfer.atomic_step = AtomicStep::none;
  } else if (transfer.lost.empty()) {
    chunk = cut_chunk(transfer, transfer.handed_out);
    transfer.handed_out = chunk.range.end;
  } else {
    // It is cut anew, since this lane may take smaller chunks than the last.
    Range& rest = transfer.lost.back();
    chunk = cut_chunk(transfer, rest.begin, rest.size());
    rest.begin = chunk.range.end;
    transfer.lost_bytes -= chunk.range.size();
    if (rest.size() == 0) transfer.lost.pop_back();
  }
  ++transfer.in_flight;
  chunk.strikes = transfer.strikes;
  if (transfer.note == Note::riding) {
    transfer.note = Note::on_lane;
    if (transfer.note_number == 0) transfer.note_number = ++transfer.peer->last_notification;
    chunk.notification = transfer.note_number;
  }
  transfer.queued = transfer.wants_lane();
  return chunk;
}

void Transfers::chunk_ended(TransferState& transfer, const Chunk& chunk,
                            const std::optional<Error>& error) {
  --transfer.in_flight;
  // The one reason that an owner has for this code: the lease waits for its GPU work.
  if (error && error->code == ErrorCode::deadline && transfer.job.lease != 0) {
    transfer.peer->claims.must_ask(transfer);
    if (chunk.notification != 0) transfer.note = Note::due;
    return send_again(transfer, chunk.range, true);
  }
  if (error) return fail_with(transfer, transfer.stopped.value_or(*error));
  transfer.strikes = 0;
  if (transfer.atomic) transfer.atomic_step = AtomicStep::executed;
  if (chunk.notification != 0) transfer.note = Note::none;
  proceed(transfer);
}

void Transfers::chunk_cut_off(TransferState& transfer) {
  ++transfer.unfenced;
  if (transfer.out_of_time) proceed(transfer);
}

void Transfers::chunk_lost(TransferState& transfer, const Chunk& chunk, const Error& cause,
                           bool blamed) {
  --transfer.unfenced;
  // Its lane may have been closed for another transfer's sake.
  if (transfer.atomic && transfer.atomic->stage == AtomicOp::Stage::executed)
    return chunk_ended(transfer, chunk, std::nullopt);
  --transfer.in_flight;
  if (transfer.atomic && transfer.atomic->stage == AtomicOp::Stage::waiting) {
    transfer.atomic_step = AtomicStep::due;
  } else if (transfer.atomic) {
    transfer.failure =
        unknown_outcome(transfer.stopped.value_or(Error{ErrorCode::device, cause.message}));
    return fail_with(transfer, *transfer.failure);
  }
  // Lanes that break together make one strike.
  if (blamed && chunk.strikes == transfer.strikes && ++transfer.strikes >= most_strikes &&
      !transfer.stopped) {
    transfer.stopped =
        make_error(cause.code, "{} lanes in a row broke on this transfer; the last: {}",
                   transfer.strikes, cause.message);
    await_stop(transfer, *core_.options.fence_timeout / 2);
  }
  if (chunk.notification == 0) return send_again(transfer, chunk.range, false);
  // If it has arrived, the owner may be using those bytes by now, and they must not be sent again.
  transfer.note = Note::in_doubt;
  transfer.doubted = chunk.range;
  transfer.peer->send(control::Inquire{transfer.job.id, transfer.note_number});
  if (const auto& loss = transfer.peer->lost()) answered(transfer, loss);
}

void Transfers::chunk_abandoned(TransferState& transfer, const Error& loss) {
  --transfer.unfenced;
  --transfer.in_flight;
  // No other code may hide that the peer's memory is in an unknown state.
  transfer.failure = transfer.atomic ? unknown_outcome(loss) : loss;
  fail_with(transfer, loss);
}

void Transfers::send_again(TransferState& transfer, Range range, bool at_once) {
  if (transfer.stopped) return fail_with(transfer, *transfer.stopped);
  if (transfer.failure) return proceed(transfer);
  ++core_.counters.chunks_retried;
  if (range.size() == transfer.job.plan.bytes) {
    transfer.handed_out = 0;
  } else if (range.size() > 0) {
    transfer.lost.push_back(range);
    transfer.lost_bytes += range.size();
  }
  transfer.queued = false;
  if (at_once) return proceed(transfer);
  transfer.peer->deal_again();
}

void Transfers::answered(TransferState& transfer, const std::optional<Error>& error,
                         std::uint64_t value) {
  if (!transfer.awaits_answer()) return;
  if (transfer.atomic_step == AtomicStep::sent) {
    transfer.atomic_step = error ? AtomicStep::none : AtomicStep::executed;
    transfer.atomic->old = value;
    if (error) {
      transfer.failure =
          transfer.peer->lost() ? unknown_outcome(*error) : about(transfer.peer->label(), *error);
    }
    return proceed(transfer);
  }
  if (transfer.note == Note::in_doubt && error && error->code == ErrorCode::not_found) {
    transfer.note = Note::due;
    return send_again(transfer, transfer.doubted, true);
  }
  transfer.peer->notes.give_back(transfer.job.id);
  transfer.note = Note::none;
  if (error)
    transfer.failure = transfer.peer->lost() ? *error : about(transfer.peer->label(), *error);
  proceed(transfer);
}

void Transfers::fail_with(TransferState& transfer, const Error& error) {
  if (transfer.done()) return proceed(transfer);
  if (!transfer.failure) transfer.failure = error;
  transfer.stopped ? proceed(transfer) : stop(transfer, error);
}

void Transfers::stop(TransferState& transfer, const Error& why) {
  if (transfer.done()) return;
  const TransferPtr held = transfer.shared_from_this();
  // Half of `fence_timeout` goes to draining, and half to the fence.
  Seconds drain_time = *core_.options.fence_timeout / 2;
  if (is_read(transfer)) {
    const bool is_given_up = why.code == ErrorCode::cancelled || why.code == ErrorCode::deadline;
    const TimePoint now = core_.now();
    const TimePoint end = is_given_up ? now : std::max(now, transfer.deadline);
    drain_time = std::min<Seconds>(drain_time, end - now + read_drain_time);
  }
  if (transfer.stopped) {
    if (is_read(transfer) && later(core_.now(), drain_time) < transfer.timer.first)
      await_stop(transfer, drain_time);
    return;
  }
  transfer.stopped = why;
  if (!transfer.failure &&
      (transfer.wants_lane() || transfer.after || transfer.renewal || is_held_back(transfer)))
    transfer.failure = why;
  // It touches no memory, so there is nothing to wait for.
  if (transfer.renewal) transfer.note = Note::none;
  proceed(transfer);
  if (!transfer.done()) await_stop(transfer, drain_time);
}

void Transfers::await_stop(TransferState& transfer, Seconds time) {
  core_.timers.cancel(transfer.timer);
  transfer.timer = core_.timers.at(later(core_.now(), time),
                                   [this, held = transfer.shared_from_this()] { force(held); });
}

void Transfers::force(const TransferPtr& transfer) {
  for (const auto& lane : transfer->peer->lanes()) {
    if (!lane->carries(*transfer)) continue;
    lane->close({ErrorCode::cancelled, "the lane was closed to stop a transfer"});
  }
  // With our ends closed, a read changes no memory, so it needs no fence.
  const Seconds time = is_read(*transfer) ? Seconds(0) : *core_.options.fence_timeout / 2;
  transfer->timer = core_.timers.at(later(core_.now(), time), [this, transfer] {
    transfer->out_of_time = true;
    proceed(*transfer);
  });
}

void Transfers::abandon(TransferState& transfer) {
  const Error& why = transfer.stopped.value();
  transfer.may_still_write = !is_read(transfer);
  if (transfer.may_still_write) {
    const Error unconfirmed = make_error(
        ErrorCode::peer_lost, "{}, and {} confirmed no fence in {} s, so it may still take effect",
        why.message, transfer.peer->label(), core_.options.fence_timeout->count());
    const bool is_unknown = transfer.atomic && transfer.atomic_step != AtomicStep::executed;
    transfer.failure = is_unknown ? unknown_outcome(unconfirmed) : unconfirmed;
  }
  if (!transfer.failure) transfer.failure = why;
  finish(transfer);
}

void Transfers::notify(TransferState& transfer) {
  if (transfer.job.lease != 0 && !transfer.peer->claims.may_notify(transfer)) {
    // One that is stopped cannot wait for those before it.
    if (transfer.stopped) fail_with(transfer, *transfer.stopped);
    return;
  }
  if (transfer.job.plan.bytes > 0 && !transfer.stopped &&
      !transfer.session->routing->ready_lanes().empty() && may_ride(transfer)) {
    transfer.note = Note::riding;
    return dispatch(transfer);
  }
  if (send_note(transfer, transfer.note_error)) {
    transfer.note = Note::asked;
    core_.meter.moves(transfer.record);
    return;
  }
  transfer.failure = transfer.peer->lost().value_or(too_many_notes(*transfer.peer));
  finish(transfer);
}

bool Transfers::send_note(TransferState& transfer, const std::optional<Error>& error) {
  PeerState& peer = *transfer.peer;
  const Job& job = transfer.job;
  if (const auto& renewal = transfer.renewal) {
    return !error && peer.try_send(control::RenewLeases{job.id, renewal->leases,
                                                        to_microseconds(renewal->ttl)});
  }
  // One that may have arrived on a lane keeps its number, so that the peer can tell.
  const std::uint64_t number =
      transfer.note_number != 0 ? transfer.note_number : peer.last_notification + 1;
  control::Verdict verdict = to_verdict(error);
  verdict.text.resize(std::min(verdict.text.size(), peer.notes.error_text_bytes()));
  if (!peer.try_send(
          control::Notify{job.id, job.lease, number, verdict, job.note, transfer.expect})) {
    return false;
  }
  peer.last_notification = std::max(peer.last_notification, number);
  return true;
}

void Transfers::finish(TransferState& transfer) {
  const TransferPtr held = transfer.shared_from_this();
  PeerState& peer = *transfer.peer;
  if (transfer.failure && transfer.atomic_step == AtomicStep::executed) {
    transfer.failure =
        about(fmt::format("the atomic was executed and found {}, but its notification failed",
                          transfer.atomic->old),
              *transfer.failure);
  }
  transfer.is_abandoned = awaits_peer(transfer);
  if (transfer.is_abandoned) {
    peer.abandoned.add(transfer.may_still_write, last_id_);
    // First, since a caller may send on a channel as soon as it sees the outcome.
    if (transfer.may_still_write) peer.hold_channels();
  }
  core_.timers.cancel(transfer.timer);
  core_.meter.ended(transfer);
  if (transfer.tag) core_.notifications->finished({*transfer.tag, transfer.failure});

  // The handle and the lanes' queues may last long, so they are left with the outcome alone.
  transfer.job.plan = {};
  transfer.lost = std::vector<Range>();
  transfer.after.reset();
  transfer.finish(transfer.failure);
  const SessionPtr session = std::exchange(transfer.session, nullptr);
  if (session) session->transfers.erase(transfer.job.id);
  if (transfer.job.lease != 0 && transfer.failure)
    peer.claims.fail(transfer.job.lease, *transfer.failure);
  if (!transfer.is_abandoned) retire(transfer);
  if (session) core_.sessions->release(*session);
}

void Transfers::retire(TransferState& transfer) {
  const TransferPtr held = transfer.shared_from_this();
  const std::uint64_t id = transfer.job.id;
  const std::uint64_t lease = transfer.job.lease;
  // Under a lease, the lease's end is the report of a failure. Any other keeps its room until it is
  // answered, though the transfer is final.
  const bool reports = transfer.note != Note::none && (lease == 0 || transfer.note_number != 0);
  if (!reports || !send_note(transfer, transfer.error())) transfer.peer->notes.give_back(id);
  transfer.note = Note::none;
  transfer.job.note = Bytes();
  transfer.renewal.reset();
  const PeerPtr peer = std::exchange(transfer.peer, nullptr);
  peer->transfers.erase(id);
  if (transfer.is_abandoned) peer->abandoned.remove(transfer.may_still_write);
  if (transfer.may_still_write && !peer->abandoned.has_writes()) {
    peer->hold_channels();
    peer->deal_again();
  }
  if (lease != 0) peer->claims.remove(lease, id, !transfer.error());
}

}  // namespace railio::detail
