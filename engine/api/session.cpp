#include <iterator>

#include "engine/api/handles.h"
#include "engine/plan/planner.h"
#include "engine/transfer/data_transfer.h"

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
                  session.peer().label(), remote->label());
    }
    if (remote->needs_lease() && !how.lease) {
      return fail(ErrorCode::denied, "{} lets its {} be used only under a lease",
                  session.peer().label(), remote->label());
    }
    if (op == Op::read && !local->memory.writable)
      return fail(ErrorCode::denied, "the local {} is {}", local->label(),
                  local->file ? "a file that was registered with access read" : "read-only memory");
  }
  return {};
}

Status check_durable(const SessionState& session, Op op, const Plan& plan) {
  const auto is_to_file = [&](const Plan::Block& block) {
    const auto& [local, remote] = session.pairs[block.pair];
    return (op == Op::write ? remote->kind : local->kind).is_file();
  };
  if (plan.blocks.empty() || std::ranges::any_of(plan.blocks, is_to_file)) return {};
  return fail(ErrorCode::invalid_argument,
              "durable needs a destination from register_file, and this transfer has none");
}

Status apply(const How& how, Core& core, Operation& transfer, std::uint64_t local_gpus) {
  RAILIO_TRY(core.check_not_defunct());
  if (how.notify) {
    if (how.notify->size() > limits::notification_bytes) {
      return fail(ErrorCode::exhausted, "the notification has {} bytes, and the limit is {}",
                  how.notify->size(), limits::notification_bytes);
    }
    transfer.job.notification.assign(how.notify->begin(), how.notify->end());
    transfer.options.notifies = true;
  }
  if (how.lease) {
    RAILIO_TRY_GET(lease, lease_id(*how.lease));
    transfer.job.lease = lease;
  }
  if (how.expect && !(how.notify && how.lease))
    return fail(ErrorCode::invalid_argument, "expect needs both notify and lease");
  if (how.expect && (*how.expect == 0 || *how.expect > limits::lease_notifications)) {
    return fail(ErrorCode::invalid_argument, "expect must be 1 to {}; it is {}",
                limits::lease_notifications, *how.expect);
  }
  transfer.options.expect = how.expect.value_or(0);
  if (how.after) {
    RAILIO_TRY_GET(event, core.gpus.capture(*how.after, local_gpus));
    transfer.options.after = std::move(event);
  }
  if (how.priority > Priority::low)
    return fail(ErrorCode::invalid_argument, "unknown priority {}", static_cast<int>(how.priority));
  transfer.options.priority = how.priority;
  transfer.job.is_durable = how.durable;
  transfer.options.tag = how.tag;
  return {};
}

}  // namespace

SessionHandle::~SessionHandle() {
  core->without_throwing([this] {
    std::vector<RegionPtr> closing;
    core->enter([&] {
      state->release();
      std::ranges::copy_if(state->own_regions, std::back_inserter(closing),
                           &RegionState::is_unheld);
    });
    for (const RegionPtr& region : closing) Handles::await(Handles::watch(core, region), never);
  });
}

Result<RegionPtr> own_region(const CorePtr& core, const Region& region) {
  const RegionHandle& handle = Handles::of(region);
  if (handle.core == core) return handle.state;
  return fail(ErrorCode::invalid_argument, "{} belongs to another engine", handle.state->label());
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

Result<std::vector<RegionPair>> pair_up(const CorePtr& core, std::span<const Region> local,
                                        std::span<const RemoteRegion> remote) {
  RAILIO_TRY(check_lengths(local.size(), remote.size()));
  std::vector<RegionPair> pairs;
  pairs.reserve(local.size());
  for (std::size_t i = 0; i < local.size(); ++i) {
    RAILIO_TRY_GET(ours, own_region(core, local[i]));
    const RemotePtr& theirs = Handles::state(remote[i]);
    pairs.push_back({std::move(ours), theirs});
    if (Handles::core(remote[i]) != core) {
      return fail(ErrorCode::invalid_argument, "the remote {} was found by another engine",
                  theirs->label());
    }
    if (const auto& first = pairs.front().remote->peer; theirs->peer != first) {
      return fail(ErrorCode::invalid_argument,
                  "a session has one peer, but its regions came from two connections: {} and {}",
                  first->label(), theirs->peer->label());
    }
  }
  return pairs;
}

tl::unexpected<Error> refuse(const CorePtr& core, TransferTable& transfers, const How& how,
                             const Error& error) {
  const auto lease = lease_id(how.lease.value_or(""));
  core->enter([&] {
    ++core->counters->errors[error.code];
    if (lease) transfers.claims.fail(*lease, error);
  });
  return fail(error);
}

Result<Transfer> submit(const CorePtr& core, const OperationPtr& operation, const How& how,
                        std::uint64_t local_gpus) {
  const Status submitted = apply(how, *core, *operation, local_gpus).and_then([&] {
    return core->locked([&] { return operation->submit(how.deadline); });
  });
  if (!submitted) return refuse(core, operation->table(), how, submitted.error());
  core->workers.start_submitted(*operation);
  return Handles::watch<Transfer>(core, operation);
}

Result<Transfer> submit(const CorePtr& core, const SessionPtr& session, Op op, Result<Plan> plan,
                        const How& how) {
  const Status allowed = plan.and_then([&](const Plan& made) -> Status {
    RAILIO_TRY(check_rights(*session, op, made, how));
    if (how.durable) RAILIO_TRY(check_durable(*session, op, made));
    if (how.allow_overlap) return {};
    return check_overlap(session->bounds, made, op == Op::write ? remote_side : local_side,
                         session->peer().is_own());
  });
  if (!allowed) return refuse(core, *session->transfers(), how, allowed.error());
  return submit(core, std::make_shared<DataTransfer>(session, op, std::move(*plan)), how,
                session->local_gpus);
}

}  // namespace detail

using detail::Op;

Peer Session::peer() const {
  return detail::Handles::make<Peer>(handle_->core,
                                     detail::OutboundPeer::of(handle_->state->peer()));
}

std::string Session::backend() const {
  return handle_->core->query([this] { return handle_->state->routing().transport().name; });
}

Path Session::path() const {
  return handle_->core->query([this] { return handle_->state->path(); });
}

std::string Session::explain() const {
  const detail::SessionState& session = *handle_->state;
  const auto explanation = handle_->core->attempt([&]() -> Result<std::string> {
    RAILIO_TRY(detail::to_status(session.ended() ? session.ended() : session.peer().ended()));
    return session.explain();
  });
  return explanation ? *explanation : explanation.error().message;
}

bool Session::alive() const {
  return handle_->core->query(
      [this] { return !handle_->state->ended() && !handle_->state->peer().ended(); });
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
  return submit(handle_->core, handle_->state, Op::write,
                plan_batch(handle_->state->bounds, local_offsets, remote_offsets, sizes, pairs),
                how);
}

Result<Transfer> Session::batch_read(const Integers& local_offsets, const Integers& remote_offsets,
                                     const Integers& sizes, const Selection& pairs,
                                     const How& how) const {
  return submit(handle_->core, handle_->state, Op::read,
                plan_batch(handle_->state->bounds, local_offsets, remote_offsets, sizes, pairs),
                how);
}

Result<Transfer> Session::write_pages(const Pages& local, const Pages& remote, const Integers& size,
                                      const Integers& rows, const Selection& regions,
                                      const How& how) const {
  return submit(handle_->core, handle_->state, Op::write,
                plan_pages(handle_->state->bounds, local, remote, size, rows, regions), how);
}

Result<Transfer> Session::read_pages(const Pages& local, const Pages& remote, const Integers& size,
                                     const Integers& rows, const Selection& regions,
                                     const How& how) const {
  return submit(handle_->core, handle_->state, Op::read,
                plan_pages(handle_->state->bounds, local, remote, size, rows, regions), how);
}

}  // namespace railio
