#include "engine/transfer/atomic.h"
#include "engine/api/handles.h"

namespace railio {
namespace {

using detail::AtomicOp;
using detail::Handles;

Status check_atomic(const detail::SessionState& session, std::size_t pair, std::uint64_t offset,
                    const How& how) {
  if (pair >= session.pairs.size()) {
    return detail::fail(ErrorCode::invalid_argument, "the session has no pair {}; its last is {}",
                        pair, session.pairs.size() - 1);
  }
  if (how.durable) return detail::fail(ErrorCode::invalid_argument, "an atomic cannot be durable");
  const detail::RemoteRegionState& remote = *session.pairs[pair].remote;
  const detail::AtomicTarget target{remote.label(), remote.size, remote.address,
                                    remote.access,  remote.kind, remote.needs_lease()};
  return target.check(offset, how.lease.has_value()).map_error([&](const Error& error) {
    return detail::about(session.peer().label(), error);
  });
}

Result<Atomic> submit_atomic(const detail::SessionHandle& handle, std::size_t pair, AtomicOp op,
                             const How& how) {
  const auto& [core, session] = handle;
  if (const Status allowed = check_atomic(*session, pair, op.offset, how); !allowed)
    return refuse(core, *session->transfers(), how, allowed.error());
  op.pair = static_cast<std::uint32_t>(pair);
  return submit(core, std::make_shared<detail::AtomicOperation>(session, op), how,
                session->local_gpus)
      .map(Handles::make<Atomic, const Transfer&>);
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
  return Completion::wait(timeout).map([this] {
    return static_cast<detail::AtomicOperation&>(Handles::outcome(*this)).old_value();
  });
}

}  // namespace railio
