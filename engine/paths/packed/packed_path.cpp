#include "engine/paths/packed/packed_path.h"

#include "engine/paths/packed/slot_binding.h"

namespace railio::detail {
namespace {

/// Small enough to stay in a core's cache from the gather until the NIC reads it. A GPU needs
/// larger ones, since each costs it a launch.
constexpr std::uint64_t host_slot_bytes = 256 << 10;

class StreamBinding final : public PathBinding {
 public:
  explicit StreamBinding(std::uint64_t frame_bytes)
      : PathBinding(Path::packed), frame_bytes_(frame_bytes) {}

  std::optional<ChunkRule> rule_for(const Job& /*job*/, const RailSpeed& /*speed*/) const override {
    return ChunkRule{this, frame_bytes_};
  }

 private:
  const std::uint64_t frame_bytes_;
};

}  // namespace

void PackedPath::prepare(const Transport& transport, RegionState& region,
                         RegionState::OnBackend& entry) {
  const Memory& memory = region.memory;
  auto& registration = entry.registration;
  if (transport.is_one_sided) {
    // Slots also serve GPU memory that no NIC can register, which is a fallback unless asked for.
    if (registration || entry.slots || region.file ||
        (memory.gpu && registration.error().code == ErrorCode::unsupported &&
         (*runtime_.options.fallback || *runtime_.options.packing == true))) {
      entry.slots = slots_for(transport, region, entry);
    }
  } else if (registration && memory.gpu && region.stages == nullptr) {
    // Lanes read `stages` without the lock, so a region that is open keeps what it has.
    if (region.id != 0) return void(registration = unsupported("it has no staging buffers"));
    // Now, since allocating and loading code can hold up the application's own GPU work later.
    const Result<StagePools*> stages = gpus_.staging_pools(memory);
    region.stages = stages.value_or(region.stages);
    // Whatever the cause, other backends can still serve the region.
    if (!stages) registration = unsupported(stages.error().message);
  }
}

std::unique_ptr<PathBinding> PackedPath::bind(BindRequest& request) {
  if (request.transport.is_one_sided) return SlotBinding::bind(request, runtime_.options);
  request.obstacle = error_of(request.check_registered());
  return std::make_unique<StreamBinding>(std::min<std::uint64_t>(
      *runtime_.options.frame_bytes, request.peer.introduction().frame_bytes));
}

Available<SlotPools*> PackedPath::slots_for(const Transport& transport, const RegionState& region,
                                            RegionState::OnBackend& entry) {
  if (*runtime_.options.packing == false) return as_expected("packing is off");
  const Memory& memory = region.memory;
  // Files have slots of their own, which a slow disk may hold for long.
  const SlotsKey key(transport.index, region.kind);
  const MutexLock only_maker(making_);
  if (SlotPools* existing = find_slots(key)) {
    // A rail that refuses them is left without keys, which sessions see.
    for (SlotPool* pool : {existing->own.get(), existing->lent.get()})
      std::ignore = pool->extend(entry.asked_rails, entry.refusals);
    return existing;
  }
  Result<SlotPools> made;
  placement_.run_near(memory, [&] {
    made =
        make_slots(*transport.backend, memory,
                   memory.gpu ? StagingMemory::on_gpu : StagingMemory::pinned, entry.asked_rails);
    if (!made && !entry.registration)
      made = make_slots(*transport.backend, memory, StagingMemory::pinned, entry.asked_rails);
  });
  if (!made) {
    const std::string reason = "it has no slots for packing: " + made.error().message;
    runtime_.log(LogLevel::info, "{}: {}", transport.name, reason);
    return unsupported(reason);
  }
  auto pools = std::make_unique<SlotPools>(std::move(*made));
  const MutexLock lock(mutex_);
  return (slots_[key] = std::move(pools)).get();
}

Result<SlotPools> PackedPath::make_slots(Backend& backend, const Memory& memory,
                                         StagingMemory where, RailSet rails) const {
  const Options& options = runtime_.options;
  const std::size_t count = *options.slots / 2;
  // Rounded down: a slot's size is also the size of its frames, which `frame_bytes` bounds.
  const std::size_t bytes = *options.frame_bytes / staging_alignment * staging_alignment;
  SlotPools pools;
  for (const auto& [pool, access] :
       {std::pair(&pools.own, Access::local), std::pair(&pools.lent, Access::write)}) {
    RAILIO_TRY_GET(stages, memory.gpu ? make_gpu_buffers(*memory.gpu, where, count, bytes, options)
                                      : make_host_buffers(count, std::min(bytes, host_slot_bytes)));
    RAILIO_TRY_GET(
        made, SlotPool::create(backend, std::move(stages),
                               where == StagingMemory::on_gpu ? memory.gpu : std::nullopt, access,
                               *options.slots_per_peer, rails));
    *pool = std::move(made);
  }
  return pools;
}

SlotPools* PackedPath::find_slots(SlotsKey key) const {
  const MutexLock lock(mutex_);
  const auto found = slots_.find(key);
  return found != slots_.end() ? found->second.get() : nullptr;
}

SlotPool* PackedPath::slots_to_lend(const Transport& transport, MemoryKind kind) const {
  const SlotPools* pools = find_slots({transport.index, kind});
  return pools != nullptr ? pools->lent.get() : nullptr;
}

void PackedPath::add_to(Stats& stats) const {
  const MutexLock lock(mutex_);
  for (const auto& [key, pools] : slots_)
    stats.slots += pools->own->in_use() + pools->lent->in_use();
}

void PackedPath::release() {
  // Destroyed after the mutex is released, since a backend may take the engine's lock.
  decltype(slots_) ending;
  const MutexLock lock(mutex_);
  ending.swap(slots_);
}

std::unique_ptr<LaneDriver> PackedPath::make_target(AnyLane lane, const DriverSetting& setting,
                                                    std::unique_ptr<TargetHost> host) {
  return make_packed_target(std::move(lane), setting.generation, setting.buffers,
                            *runtime_.options.frame_bytes, std::move(host),
                            mapped_.mappings_of(setting.peer));
}

}  // namespace railio::detail
