#include "engine/core/slot_store.h"

#include "engine/core/core.h"

namespace railio::detail {
namespace {

/// Small enough to stay in a core's cache from the gather until the NIC reads it. A GPU needs
/// larger ones, since each costs it a launch.
constexpr std::uint64_t host_slot_bytes = 256 << 10;

}  // namespace

Result<SlotPools*> SlotStore::prepare(std::size_t backend, const Memory& memory, bool registered) {
  if (*core_.options.packing == false) return fail(ErrorCode::not_found, "packing is off");
  const std::pair key(backend, memory.gpu ? static_cast<int>(memory.gpu->number) : -1);
  const std::lock_guard only_maker(making_);
  if (!pools_.contains(key)) {
    Result<SlotPools> made;
    core_.placement.run_near(core_.placement.home_of(memory), [&] {
      made = make(*core_.backends[backend].backend, memory, registered);
    });
    if (!made) {
      const Error error = make_error(ErrorCode::unsupported, "it has no slots for packing: {}",
                                     made.error().message);
      core_.log(LogLevel::info, "{}: {}", core_.backends[backend].name, error.message);
      return fail(error);
    }
    const std::lock_guard lock(mutex_);
    pools_.emplace(key, std::move(*made));
  }
  return &pools_.at(key);
}

Result<SlotPools> SlotStore::make(Backend& backend, const Memory& memory, bool registered) const {
  const std::optional<Memory::Gpu>& gpu = memory.gpu;
  const Options& options = core_.options;
  const std::size_t count = *options.slots / 2;
  // A whole number of the widest words that a GPU copies.
  const std::size_t bytes = *options.frame_bytes / 256 * 256;
  const auto make_pools = [&](StageMemory where) -> Result<SlotPools> {
    SlotPools pools;
    for (const auto& [pool, access] :
         {std::pair(&pools.own, Access::local), std::pair(&pools.lent, Access::write)}) {
      auto stages = gpu ? make_gpu_stages(*gpu, where, count, bytes, options)
                        : make_host_stages(count, std::min(bytes, host_slot_bytes));
      RAILIO_TRY(stages);
      auto made = SlotPool::create(backend, std::move(*stages),
                                   where == StageMemory::on_gpu ? gpu : std::nullopt, access,
                                   *options.slots_per_peer, memory.rail_costs);
      RAILIO_TRY(made);
      *pool = std::move(*made);
    }
    return pools;
  };
  if (!gpu) return make_pools(StageMemory::pinned);
  Result<SlotPools> on_gpu = make_pools(StageMemory::on_gpu);
  return on_gpu || registered ? std::move(on_gpu) : make_pools(StageMemory::pinned);
}

SlotPools* SlotStore::find(std::size_t backend, int gpu) {
  const std::lock_guard lock(mutex_);
  const auto found = pools_.find({backend, gpu});
  return found != pools_.end() ? &found->second : nullptr;
}

std::size_t SlotStore::in_use() const {
  const std::lock_guard lock(mutex_);
  std::size_t count = 0;
  for (const auto& [key, pools] : pools_) count += pools.own->in_use() + pools.lent->in_use();
  return count;
}

void SlotStore::release() {
  // Destroyed after the lock is let go, since a backend may take the engine's.
  decltype(pools_) ending;
  const std::lock_guard lock(mutex_);
  ending.swap(pools_);
}

}  // namespace railio::detail
