#include "engine/memory/gpus.h"

#include "engine/plan/slice.h"

namespace railio::detail {

Result<std::optional<Memory::Gpu>> Gpus::locate(const void* address, std::size_t size) {
  for (const std::shared_ptr<GpuRuntime>& runtime : runtimes_()) {
    RAILIO_TRY_GET(device, runtime->locate(address, size));
    if (!device) continue;
    const MutexLock lock(list_mutex_);
    for (const Memory::Gpu& gpu : gpus_) {
      if (gpu.runtime == runtime && gpu.device == *device) return gpu;
    }
    if (gpus_.size() == limits::gpus)
      return fail(ErrorCode::exhausted, "an engine serves at most {} GPUs", limits::gpus);
    return gpus_.emplace_back(Memory::Gpu{runtime, *device, static_cast<unsigned>(gpus_.size())});
  }
  return std::nullopt;
}

Result<StagePools*> Gpus::staging_pools(const Memory& memory) {
  const Memory::Gpu& gpu = memory.gpu.value();
  const MutexLock lock(mutex_);
  std::unique_ptr<StagePools>& existing = staging_pools_[gpu.number];
  if (existing) return existing.get();
  const std::size_t each =
      std::max<std::size_t>(1, *options_.gpu_staging_bytes / *options_.frame_bytes / 2);
  auto pools = std::make_unique<StagePools>(each);
  for (Pool<StagingBuffer>* pool : {&pools->outgoing, &pools->incoming}) {
    Result<std::vector<StagingBuffer>> made;
    placement_.run_near(memory, [&] {
      made = make_gpu_buffers(gpu, StagingMemory::pinned, each, *options_.frame_bytes, options_);
    });
    RAILIO_TRY(made);
    for (StagingBuffer& stage : *made) pool->add(std::make_unique<StagingBuffer>(std::move(stage)));
  }
  existing = std::move(pools);
  return existing.get();
}

Result<Pool<GpuCopier>*> Gpus::copiers(const Memory::Gpu& gpu) {
  // Enough to keep the GPU busy between two polls of a lane.
  constexpr std::size_t count = 8;
  const MutexLock lock(mutex_);
  std::unique_ptr<Pool<GpuCopier>>& existing = copiers_[gpu.number];
  if (existing) return existing.get();
  auto made = gpu.runtime->make_copiers(
      gpu.device, {count, std::size_t{2} * Slice::max_segments,
                   std::size_t{2} * Slice::max_indices(SliceUse::mapped), Slice::max_mapped_bytes,
                   static_cast<unsigned>(*options_.gpu_blocks)});
  RAILIO_TRY(made);
  existing = std::make_unique<Pool<GpuCopier>>(count);
  for (auto& copier : *made) existing->add(std::move(copier));
  return existing.get();
}

bool Gpus::knows(const Memory::Gpu& gpu) {
  const MutexLock lock(list_mutex_);
  return gpu.number < gpus_.size() && gpus_[gpu.number].runtime == gpu.runtime &&
         gpus_[gpu.number].device == gpu.device;
}

Result<std::unique_ptr<GpuEvent>> Gpus::capture(After after, std::uint64_t near) {
  if (after.kind == After::Kind::event && after.handle == nullptr)
    return fail(ErrorCode::invalid_argument, "after: the event is null");
  std::shared_ptr<GpuRuntime> own;
  std::vector<int> devices;
  {
    const MutexLock lock(list_mutex_);
    for (const Memory::Gpu& gpu : gpus_) {
      if (near != 0 && (near >> gpu.number & 1U) == 0) continue;
      if (!own) own = gpu.runtime;
      if (gpu.runtime == own) devices.push_back(gpu.device);
    }
  }
  if (own) return own->capture(after, devices);
  for (const std::shared_ptr<GpuRuntime>& runtime : runtimes_()) {
    if (runtime->device_count().value_or(0) > 0) return runtime->capture(after, {});
  }
  return fail(ErrorCode::unsupported, "after: this process uses no GPU through HIP or CUDA");
}

void Gpus::release() {
  const MutexLock lock(mutex_);
  const MutexLock list_lock(list_mutex_);
  staging_pools_.clear();
  copiers_.clear();
  gpus_.clear();
}

}  // namespace railio::detail
