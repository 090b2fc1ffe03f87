#include "engine/core/gpus.h"

#include "engine/base/errors.h"
#include "railio/limits.h"

namespace railio::detail {

Result<std::optional<Memory::Gpu>> Gpus::locate(const void* address, std::size_t size) {
  for (const std::shared_ptr<GpuRuntime>& runtime : runtimes_()) {
    const auto located = runtime->locate(address, size);
    RAILIO_TRY(located);
    const std::optional<int> device = *located;
    if (!device) continue;
    const std::lock_guard lock(mutex_);
    for (const Known& known : known_) {
      if (known.gpu.runtime == runtime && known.gpu.device == *device) return known.gpu;
    }
    if (known_.size() == limits::gpus) {
      return fail(ErrorCode::exhausted, "an engine serves at most {} GPUs", limits::gpus);
    }
    known_.push_back({{runtime, *device, static_cast<unsigned>(known_.size())}, nullptr});
    return known_.back().gpu;
  }
  return std::nullopt;
}

Result<StagePools*> Gpus::stages(
    const Memory::Gpu& gpu, const std::function<void(const std::function<void()>&)>& run_near) {
  const std::lock_guard lock(mutex_);
  std::unique_ptr<StagePools>& existing = known_[gpu.number].stages;
  if (existing) return existing.get();
  const std::size_t each =
      std::max<std::size_t>(1, *options_.gpu_staging_bytes / *options_.frame_bytes / 2);
  auto pools = std::make_unique<StagePools>(each);
  for (Pool<GpuStage>* pool : {&pools->outgoing, &pools->incoming}) {
    Result<std::vector<std::unique_ptr<GpuStage>>> made;
    run_near([&] {
      made = gpu.runtime->make_stages(gpu.device, each, *options_.frame_bytes,
                                      static_cast<unsigned>(*options_.gpu_blocks));
    });
    RAILIO_TRY(made);
    for (auto& stage : *made) pool->add(std::move(stage));
  }
  existing = std::move(pools);
  return existing.get();
}

Result<std::unique_ptr<GpuEvent>> Gpus::capture(After after,
                                                const std::optional<Memory::Gpu>& near) {
  if (after.kind == After::Kind::event && after.handle == nullptr) {
    return fail(ErrorCode::invalid_argument, "after: the event is null");
  }
  if (near) return near->runtime->capture(after, near->device);
  for (const std::shared_ptr<GpuRuntime>& runtime : runtimes_()) {
    if (runtime->device_count().value_or(0) > 0) return runtime->capture(after, {});
  }
  return fail(ErrorCode::unsupported, "after: this process uses no GPU through HIP or CUDA");
}

void Gpus::release() {
  const std::lock_guard lock(mutex_);
  known_.clear();
}

}  // namespace railio::detail
