#include "engine/api/handles.h"
#include "engine/core/atomics.h"
#include "engine/core/peer_state.h"
#include "engine/core/transfer_state.h"
#include "railio/session.h"

namespace railio {
namespace {

using detail::AtomicOp;
using detail::Handles;
using detail::TransferState;

Status check_atomic(const detail::SessionState& session, std::size_t pair, std::uint64_t offset,
                    const How& how) {
  if (pair >= session.pairs.size()) {
    return detail::fail(ErrorCode::invalid_argument, "the session has no pair {}; its last is {}",
                        pair, session.pairs.size() - 1);
  }
  const detail::RemoteRegionState& remote = *session.pairs[pair].second;
  const detail::AtomicTarget target{remote.label(), remote.size,     remote.address,
                                    remote.access,  remote.gpu >= 0, remote.leased};
  return target.check(offset, how.lease.has_value()).map_error([&](const Error& error) {
    return detail::about(session.peer->label(), error);
  });
}

Result<Atomic> submit_atomic(const detail::SessionHandle& handle, std::size_t pair, AtomicOp op,
                             const How& how) {
  const auto& [core, session] = handle;
  if (const Status allowed = check_atomic(*session, pair, op.offset, how); !allowed) {
    return refuse(core, *session->peer, how, allowed.error());
  }
  op.pair = static_cast<std::uint32_t>(pair);
  op.on_nic = session->pairs[pair].second->nic_atomics;
  const auto transfer = std::make_shared<TransferState>();
  transfer->peer = session->peer;
  transfer->session = session;
  transfer->atomic = std::make_unique<AtomicOp>(op);
  transfer->job.atomic = transfer->atomic.get();
  transfer->atomic_step = TransferState::AtomicStep::due;
  return submit(core, transfer, how).map(Handles::make<Atomic, const Transfer&>);
}

}  // namespace

Result<Atomic> Session::fetch_add(std::uint64_t remote_offset, std::uint64_t n, const How& how,
                                  std::size_t pair) const {
  return submit_atomic(*handle_, pair, {.offset = remote_offset, .operand = n}, how);
}

Result<Atomic> Session::compare_swap(std::uint64_t remote_offset, std::uint64_t expected,
                                     std::uint64_t desired, const How& how,
                                     std::size_t pair) const {
  return submit_atomic(
      *handle_, pair,
      {.offset = remote_offset, .swaps = true, .operand = desired, .expected = expected}, how);
}

Result<std::uint64_t> Atomic::wait(Seconds timeout) const {
  return Completion::wait(timeout).map(
      [this] { return static_cast<TransferState&>(Handles::outcome(*this)).atomic->old; });
}

}  // namespace railio
