#include "engine/memory/stage.h"

#include "engine/base/errors.h"
#include "engine/base/host_memory.h"
#include "engine/plan/slice.h"

namespace railio::detail {
namespace {

std::vector<StagingBuffer> buffers_in(const std::shared_ptr<void>& memory, std::size_t count,
                                      std::size_t bytes) {
  std::vector<StagingBuffer> stages(count);
  for (std::size_t i = 0; i < count; ++i) {
    stages[i].buffer = {static_cast<std::byte*>(memory.get()) + i * bytes, bytes};
    stages[i].memory = memory;
  }
  return stages;
}

}  // namespace

Result<std::vector<StagingBuffer>> make_gpu_buffers(const Memory::Gpu& gpu, StagingMemory where,
                                                    std::size_t count, std::size_t bytes,
                                                    const Options& options) {
  bytes = divide_up(bytes, staging_alignment) * staging_alignment;
  // The buffer is one more page, in a segment of its own.
  const GpuCopierSpec spec{count, Slice::max_segments + 1, Slice::max_indices(SliceUse::frame) + 1,
                           bytes, static_cast<unsigned>(*options.gpu_blocks)};
  GpuRuntime& runtime = *gpu.runtime;
  RAILIO_TRY_GET(copiers, runtime.make_copiers(gpu.device, spec));
  RAILIO_TRY_GET(memory, where == StagingMemory::on_gpu
                             ? runtime.allocate(gpu.device, count * bytes)
                             : runtime.allocate_pinned(gpu.device, count * bytes));
  std::vector<StagingBuffer> stages = buffers_in(memory, count, bytes);
  for (std::size_t i = 0; i < count; ++i) stages[i].copier = std::move(copiers[i]);
  return stages;
}

Result<std::vector<StagingBuffer>> make_host_buffers(std::size_t count, std::size_t bytes) {
  return allocate_pages(count * bytes).map([&](const std::shared_ptr<std::byte>& memory) {
    return buffers_in(memory, count, bytes);
  });
}

}  // namespace railio::detail
