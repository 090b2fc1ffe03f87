#include "railio/session.h"

#include "engine/api/handles.h"
#include "engine/core/gpus.h"
#include "engine/core/peer_state.h"
#include "engine/core/sessions.h"
#include "engine/core/transfers.h"
#include "railio/limits.h"

namespace railio {
namespace detail {
namespace {

Status check_rights(const SessionState& session, Op op, const Plan& plan) {
  for (const Plan::Block& block : plan.blocks) {
    const auto& [local, remote] = session.pairs[block.pair];
    if (op == Op::write && remote->access != Access::write) {
      return fail(ErrorCode::denied, "{} lets its {} be read, but not written",
                  session.peer->label(), remote->label());
    }
    if (op == Op::read && !local->memory.writable) {
      return fail(ErrorCode::denied, "the local {} is read-only memory", local->label());
    }
  }
  return {};
}

std::optional<Memory::Gpu> first_gpu(const SessionState* session) {
  if (session == nullptr) return std::nullopt;
  const auto pair =
      std::ranges::find_if(session->pairs, [](auto& p) { return p.first->gpu() >= 0; });
  return pair == session->pairs.end() ? std::nullopt : pair->first->memory.gpu;
}

}  // namespace

SessionHandle::~SessionHandle() {
  std::vector<RegionState*> closing;
  {
    const auto lock = core->lock();
    core->sessions->release(*state);
    for (const auto& pair : state->pairs) {
      if (pair.first->is_abandoned()) closing.push_back(pair.first.get());
    }
  }
  if (!closing.empty())
    core->wait([&] { return std::ranges::all_of(closing, &Outcome::done); }, forever);
}

Result<std::vector<SessionState::Pair>> pair_up(const CorePtr& core, std::span<const Region> local,
                                                std::span<const RemoteRegion> remote) {
  if (local.size() != remote.size()) {
    return fail(ErrorCode::invalid_argument,
                "the lists differ in length: {} local regions and {} remote regions", local.size(),
                remote.size());
  }
  if (local.empty() || local.size() > limits::pairs) {
    return fail(ErrorCode::invalid_argument, "a session has 1 to {} pairs, not {}", limits::pairs,
                local.size());
  }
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

Result<Transfer> submit(const CorePtr& core, const TransferPtr& transfer, const How& how) {
  if (how.notify) {
    if (how.notify->size() > limits::notification_bytes) {
      return fail(ErrorCode::exhausted, "the notification has {} bytes, and the limit is {}",
                  how.notify->size(), limits::notification_bytes);
    }
    transfer->job.note.assign(how.notify->begin(), how.notify->end());
    transfer->note = TransferState::Note::due;
  }
  if (how.after) {
    auto gate = core->gpus->capture(*how.after, first_gpu(transfer->session.get()));
    RAILIO_TRY(gate);
    transfer->gate = std::move(*gate);
  }
  transfer->tag = how.tag;
  const auto lock = core->lock();
  RAILIO_TRY(core->transfers->submit(transfer, how.deadline));
  return Handles::watch<Transfer>(core, transfer);
}

Result<Transfer> submit(const CorePtr& core, const SessionPtr& session, Op op, Result<Plan> plan,
                        const How& how) {
  RAILIO_TRY(plan);
  RAILIO_TRY(check_rights(*session, op, *plan));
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
const std::string& Session::backend() const { return handle_->state->backend_name; }
Path Session::path() const { return handle_->state->path; }
const std::string& Session::explain() const { return handle_->state->explanation; }

bool Session::alive() const {
  const auto lock = handle_->core->lock();
  return !handle_->state->ended;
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
