#include "engine/transfer/atomic.h"

#include "engine/base/host_memory.h"

namespace railio::detail {

Status AtomicTarget::check(std::uint64_t offset, bool under_lease) const {
  constexpr std::uint64_t word = sizeof(std::uint64_t);
  if (kind != MemoryKind()) {
    return fail(ErrorCode::unsupported, "{} is {}, which takes no atomics", label,
                kind.is_file() ? "a file" : "GPU memory");
  }
  if (access != Access::write) return fail(ErrorCode::denied, "{} may not be written", label);
  if (leased && !under_lease)
    return fail(ErrorCode::denied, "{} is used only under a lease", label);
  if (!(Checked(offset) + word).at_most(size)) {
    return fail(ErrorCode::invalid_argument, "the word at {} is out of range for {} of {} bytes",
                offset, label, size);
  }
  if (const std::uint64_t past = (address + offset) % word; past != 0) {
    return fail(ErrorCode::invalid_argument,
                "the word at {} in {} is not aligned: its address is {} past a multiple of 8",
                offset, label, past);
  }
  return {};
}

Result<std::uint64_t> run_atomic(const RegionTable& regions, LeaseTable& leases,
                                 LeaseHolder& holder, const control::RunAtomic& request) {
  RAILIO_TRY_GET(found, regions.find(request.region));
  const RegionState& region = *found;
  const Memory& memory = region.memory;
  const AtomicTarget target{region.label(), memory.size, region.address(),
                            memory.access,  region.kind, region.leased && !holder.peer.is_own()};
  RAILIO_TRY(target.check(request.offset, request.lease != 0));
  if (region.nic_atomics)
    return fail(ErrorCode::denied, "{} takes only its NIC's atomics", target.label);
  if (request.lease != 0) {
    RAILIO_TRY_GET(lease, leases.enter(holder, request.lease));
    RAILIO_TRY(lease->terms.check_atomic(region.id, request.offset, target.label));
  }
  if (region.may_vanish) RAILIO_TRY(check_present(memory.address + request.offset));

  const std::atomic_ref word(*reinterpret_cast<std::uint64_t*>(memory.address + request.offset));
  if (!request.swaps) return word.fetch_add(request.operand);
  std::uint64_t old = request.expected;
  word.compare_exchange_strong(old, request.operand);
  return old;
}

void AtomicOperation::dispatch() {
  // It claims its lease first, since it must never have to be sent again.
  if (is_queued_ || !passes_lease(true)) return;
  if (region().nic_atomics) {
    if (ready_lanes().empty() || !session_->prepare_paths()) return;
    binding_ = &session_->lane_binding();
    if (session_->routing().transport().is_one_sided) return queue_on_one_lane();
    return fail_with(protocol_error("{} has nic_atomics on backend {}, which has no NIC",
                                    region().label(), session_->routing().transport().name)
                         .value());
  }
  // The control link delivers each message exactly once, even across a break.
  if (!peer().try_send(control::RunAtomic{job.id, job.lease, region().id, atomic_.offset,
                                          atomic_.swaps, atomic_.operand, atomic_.expected})) {
    return fail_with(peer().lost().value_or(
        make_error(ErrorCode::exhausted, "too many requests to {} are waiting", peer().label())));
  }
  step_ = Step::sent;
  table_->registry.moves(record);
}

Chunk AtomicOperation::cut_next(std::uint64_t /*most_load*/) {
  step_ = Step::on_lane;
  return {&job, {}, binding_->path, binding_};
}

void AtomicOperation::answered(const std::optional<Error>& error, const control::Notified& answer) {
  if (step_ != Step::sent) return Operation::answered(error, answer);
  step_ = !error ? Step::executed : peer().lost() ? Step::unknown : Step::refused;
  atomic_.old = answer.value;
  if (error) failure_ = peer().lost() ? *error : about(peer().label(), *error);
  proceed();
}

void AtomicOperation::chunk_ended(const Chunk& /*chunk*/, const std::optional<ChunkError>& error,
                                  PathStats* /*stats*/) {
  --in_flight_;
  step_ = error ? Step::refused : Step::executed;
  error ? fail_with(stopped_.value_or(*error)) : proceed();
}

// Its lane may have been closed for another transfer's sake, before or after the NIC had it.
void AtomicOperation::chunk_lost(const Chunk& chunk, const Error& cause, bool blamed) {
  --cut_off_;
  if (atomic_.stage == AtomicOp::Stage::executed) return chunk_ended(chunk, std::nullopt, nullptr);
  --in_flight_;
  if (atomic_.stage == AtomicOp::Stage::posted) {
    step_ = Step::unknown;
    failure_ = stopped_.value_or(Error{ErrorCode::device, cause.message});
    return fail_with(*failure_);
  }
  step_ = Step::due;
  if (blamed) count_lane_failure(chunk, cause);
  if (may_retry()) session_->router().redistribute();
}

Error AtomicOperation::final_error(const Error& failure) const {
  if (step_ == Step::due || step_ == Step::refused) return failure;
  if (step_ != Step::executed)
    return about("the atomic may or may not have been executed, so its outcome is unknown",
                 failure);
  return about(
      fmt::format("the atomic was executed and found {}, but its notification failed", atomic_.old),
      failure);
}

}  // namespace railio::detail
