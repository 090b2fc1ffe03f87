#include "engine/core/atomics.h"

#include <atomic>

#include "engine/base/checked.h"
#include "engine/base/mapped_files.h"
#include "engine/core/core.h"
#include "engine/core/leases.h"
#include "engine/core/regions.h"

namespace railio::detail {

Status AtomicTarget::check(std::uint64_t offset, bool under_lease) const {
  constexpr std::uint64_t word = sizeof(std::uint64_t);
  if (on_gpu)
    return fail(ErrorCode::unsupported, "{} is GPU memory, which takes no atomics", label);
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

Result<std::uint64_t> run_atomic(Core& core, const Client& client,
                                 const control::RunAtomic& request) {
  const auto found = core.regions->find(request.region);
  RAILIO_TRY(found);
  const RegionState& region = **found;
  const Memory& memory = region.memory;
  const AtomicTarget target{region.label(),         memory.size,  region.address(), memory.access,
                            memory.gpu.has_value(), region.leased};
  RAILIO_TRY(target.check(request.offset, request.lease != 0));
  if (region.nic_atomics)
    return fail(ErrorCode::denied, "{} takes only its NIC's atomics", target.label);
  if (request.lease != 0) {
    const auto lease = core.leases->enter(client, request.lease);
    RAILIO_TRY(lease);
    RAILIO_TRY((*lease)->terms.check_atomic(region.id, request.offset, target.label));
  }
  if (region.may_vanish) RAILIO_TRY(check_present(memory.address + request.offset));

  const std::atomic_ref word(*reinterpret_cast<std::uint64_t*>(memory.address + request.offset));
  if (!request.swaps) return word.fetch_add(request.operand);
  std::uint64_t old = request.expected;
  word.compare_exchange_strong(old, request.operand);
  return old;
}

}  // namespace railio::detail
