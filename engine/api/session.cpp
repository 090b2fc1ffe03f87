#include "railio/session.h"

#include "engine/api/handles.h"
#include "engine/core/gpus.h"
#include "engine/core/leases.h"
#include "engine/core/paths.h"
#include "engine/core/peer_state.h"
#include "engine/core/sessions.h"
#include "engine/core/transfers.h"
#include "engine/plan/overlap.h"
#include "railio/limits.h"

namespace railio {
namespace detail {
namespace {

Status check_rights(const SessionState& session, Op op, const Plan& plan, const How& how) {
  const bool may_use_all = op == Op::write ? session.may_write_all : session.may_read_all;
  if (may_use_all && (how.lease || !session.any_needs_lease)) return {};
  for (const Plan::Block& block : plan.blocks) {
    const auto& [local, remote] = session.pairs[block.pair];
    if (op == Op::write && remote->access != Access::write) {
      return fail(ErrorCode::denied, "{} lets its {} be read, but not written",
                  session.peer->label(), remote->label());
    }
    if (remote->leased && !how.lease) {
      return fail(ErrorCode::denied, "{} lets its {} be used only under a lease",
                  session.peer->label(), remote->label());
    }
    if (op == Op::read && !local->memory.writable) {
      return fail(ErrorCode::denied, "the local {} is read-only memory", local->label());
    }
  }
  return {};
}

Status apply(const How& how, Core& core, TransferState& transfer) {
  RAILIO_TRY(core.check_not_defunct());
  if (how.notify) {
    if (how.notify->size() > limits::notification_bytes) {
      return fail(ErrorCode::exhausted, "the notification has {} bytes, and the limit is {}",
                  how.notify->size(), limits::notification_bytes);
    }
    transfer.job.note.assign(how.notify->begin(), how.notify->end());
    transfer.note = TransferState::Note::due;
  }
  if (how.lease) {
    const auto lease = lease_id(*how.lease);
    RAILIO_TRY(lease);
    transfer.job.lease = *lease;
  }
  if (how.expect && (!how.notify || !how.lease || *how.expect == 0 ||
                     *how.expect > limits::lease_notifications)) {
    return fail(ErrorCode::invalid_argument, "expect goes with notify and lease, and is 1 to {}",
                limits::lease_notifications);
  }
  transfer.expect = how.expect.value_or(0);
  if (how.after) {
    auto event =
        core.gpus->capture(*how.after, transfer.session ? transfer.session->local_gpus : 0);
    RAILIO_TRY(event);
    transfer.after = std::move(*event);
  }
  transfer.tag = how.tag;
  return {};
}

}  // namespace

SessionHandle::~SessionHandle() {
  core->unless_defunct([this] {
    std::vector<RegionState*> closing;
    {
      const auto lock = core->enter();
      if (!lock) return;
      core->sessions->release(*state);
      for (const auto& region : state->own_regions) {
        if (region->is_abandoned()) closing.push_back(region.get());
      }
    }
    if (!closing.empty())
      core->wait([&] { return std::ranges::all_of(closing, &Outcome::done); }, forever);
  });
}

Status check_lengths(std::size_t local, std::size_t remote) {
  if (local != remote) {
    return fail(ErrorCode::invalid_argument,
                "the lists differ in length: {} local regions and {} remote regions", local,
                remote);
  }
  if (local == 0 || local > limits::pairs) {
    return fail(ErrorCode::invalid_argument, "a session has 1 to {} pairs, not {}", limits::pairs,
                local);
  }
  return {};
}

Result<std::vector<SessionState::Pair>> pair_up(const CorePtr& core, std::span<const Region> local,
                                                std::span<const RemoteRegion> remote) {
  RAILIO_TRY(check_lengths(local.size(), remote.size()));
  std::vector<SessionState::Pair> pairs;
  pairs.reserve(local.size());
  for (std::size_t i = 0; i < local.size(); ++i) {
    const auto& [ours, theirs] =
        pairs.emplace_back(Handles::of(local[i]).state, Handles::state(remote[i]));
    if (Handles::of(local[i]).core != core) {
      return fail(ErrorCode::invalid_argument, "the local {} belongs to another engine",
                  ours->label());
    }
    if (Handles::core(remote[i]) != core) {
      return fail(ErrorCode::invalid_argument, "the remote {} was found by another engine",
                  theirs->label());
    }
    if (const auto& first = pairs.front().second->peer; theirs->peer != first) {
      return fail(ErrorCode::invalid_argument,
                  "a session has one peer, but its regions came from two connections: {} and {}",
                  first->label(), theirs->peer->label());
    }
  }
  return pairs;
}

tl::unexpected<Error> refuse(const CorePtr& core, PeerState& peer, const How& how,
                             const Error& error) {
  const auto lease = lease_id(how.lease.value_or(""));
  const auto lock = core->enter();
  if (!lock) return fail(error);
  ++core->counters.errors[error.code];
  if (lease) peer.claims.fail(*lease, error);
  return fail(error);
}

Result<Transfer> submit(const CorePtr& core, const TransferPtr& transfer, const How& how) {
  const Status submitted = apply(how, *core, *transfer).and_then([&] {
    const auto lock = core->lock();
    return core->transfers->submit(transfer, how.deadline);
  });
  if (!submitted) return refuse(core, *transfer->peer, how, submitted.error());
  return Handles::watch<Transfer>(core, transfer);
}

Result<Transfer> submit(const CorePtr& core, const SessionPtr& session, Op op, Result<Plan> plan,
                        const How& how) {
  const Status allowed = plan.and_then([&](const Plan& made) -> Status {
    RAILIO_TRY(check_rights(*session, op, made, how));
    if (how.allow_overlap) return {};
    return check_overlap(session->bounds, made, op == Op::write ? remote_side : local_side,
                         session->peer->id() == core->self.incarnation);
  });
  if (!allowed) return refuse(core, *session->peer, how, allowed.error());
  auto transfer = std::make_shared<TransferState>();
  transfer->job.op = op;
  transfer->job.plan = std::move(*plan);
  transfer->peer = session->peer;
  transfer->session = session;
  return submit(core, transfer, how);
}

}  // namespace detail

using detail::Op;

Peer Session::peer() const {
  return detail::Handles::make<Peer>(handle_->core, handle_->state->peer);
}

std::string Session::backend() const {
  const auto lock = handle_->core->enter();
  if (!lock) return "";
  return handle_->core->backends[handle_->state->routing->backend()].name;
}

Path Session::path() const {
  const auto lock = handle_->core->enter();
  if (!lock) return {};
  return path_of(*handle_->state, *handle_->core);
}

std::string Session::explain() const {
  const auto lock = handle_->core->enter();
  if (!lock) return handle_->core->stop_error().message;
  const detail::SessionState& session = *handle_->state;
  const std::optional<Error>& ended = session.ended ? session.ended : session.peer->ended();
  return ended ? ended->message : detail::explain(session, *handle_->core);
}

bool Session::alive() const {
  const auto lock = handle_->core->enter();
  if (!lock) return false;
  return !handle_->state->ended && !handle_->state->peer->ended();
}

Result<Transfer> Session::write(std::uint64_t local_offset, std::uint64_t remote_offset,
                                std::uint64_t size, const How& how) const {
  return batch_write(local_offset, remote_offset, size, {}, how);
}

Result<Transfer> Session::read(std::uint64_t local_offset, std::uint64_t remote_offset,
                               std::uint64_t size, const How& how) const {
  return batch_read(local_offset, remote_offset, size, {}, how);
}

Result<Transfer> Session::batch_write(const Integers& local_offsets, const Integers& remote_offsets,
                                      const Integers& sizes, const Selection& pairs,
                                      const How& how) const {
  const auto& [core, state] = *handle_;
  return submit(core, state, Op::write,
                plan_batch(state->bounds, local_offsets, remote_offsets, sizes, pairs), how);
}

Result<Transfer> Session::batch_read(const Integers& local_offsets, const Integers& remote_offsets,
                                     const Integers& sizes, const Selection& pairs,
                                     const How& how) const {
  const auto& [core, state] = *handle_;
  return submit(core, state, Op::read,
                plan_batch(state->bounds, local_offsets, remote_offsets, sizes, pairs), how);
}

Result<Transfer> Session::write_pages(const Pages& local, const Pages& remote, const Integers& size,
                                      const Integers& rows, const Selection& regions,
                                      const How& how) const {
  const auto& [core, state] = *handle_;
  return submit(core, state, Op::write,
                plan_pages(state->bounds, local, remote, size, rows, regions), how);
}

Result<Transfer> Session::read_pages(const Pages& local, const Pages& remote, const Integers& size,
                                     const Integers& rows, const Selection& regions,
                                     const How& how) const {
  const auto& [core, state] = *handle_;
  return submit(core, state, Op::read,
                plan_pages(state->bounds, local, remote, size, rows, regions), how);
}

}  // namespace railio
