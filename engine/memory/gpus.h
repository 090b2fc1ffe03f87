#pragma once

#include "engine/memory/placement.h"
#include "engine/memory/stage.h"

namespace railio::detail {

/// The GPUs whose memory the engine has met, with their pinned buffers and copiers. Safe from any
/// thread, and used without the engine's lock, since runtimes can block.
class Gpus {
 public:
  using Runtimes = std::function<std::vector<std::shared_ptr<GpuRuntime>>()>;

  Gpus(const Options& options, const Placement& placement, Runtimes runtimes)
      : options_(options), placement_(placement), runtimes_(std::move(runtimes)) {}

  bool has_runtime() const { return !runtimes_().empty(); }

  /// Nothing for host memory.
  Result<std::optional<Memory::Gpu>> locate(const void* address, std::size_t size);
  /// For GPU memory. The pools are made near it at the first call for each GPU, and last until
  /// release().
  Result<StagePools*> staging_pools(const Memory& memory);
  /// For the mapped path, likewise.
  Result<Pool<GpuCopier>*> copiers(const Memory::Gpu& gpu);
  /// Whether `gpu` came from this engine's locate(). Each engine numbers GPUs in its own way.
  bool knows(const Memory::Gpu& gpu);
  /// `near` has a bit for the number of each GPU of the transfer. 0 means all the engine's GPUs.
  Result<std::unique_ptr<GpuEvent>> capture(After after, std::uint64_t near = 0);

  void release();

 private:
  const Options& options_;
  const Placement& placement_;
  const Runtimes runtimes_;
  /// Never held across a runtime's call, since transfers take it.
  Mutex list_mutex_;
  std::vector<Memory::Gpu> gpus_ RAILIO_GUARDED_BY(list_mutex_);
  Mutex mutex_;
  /// By the GPU's number.
  std::map<unsigned, std::unique_ptr<StagePools>> staging_pools_ RAILIO_GUARDED_BY(mutex_);
  std::map<unsigned, std::unique_ptr<Pool<GpuCopier>>> copiers_ RAILIO_GUARDED_BY(mutex_);
};

}  // namespace railio::detail
