#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "engine/packed/stage.h"
#include "railio/backend.h"

namespace railio::detail {

/// The GPUs whose memory the engine has met, with their pinned buffers and copiers. Safe from any
/// thread, and used without the engine's lock, since runtimes can block.
class Gpus {
 public:
  using Runtimes = std::function<std::vector<std::shared_ptr<GpuRuntime>>()>;

  Gpus(const Options& options, Runtimes runtimes)
      : options_(options), runtimes_(std::move(runtimes)) {}

  /// Nothing for host memory.
  Result<std::optional<Memory::Gpu>> locate(const void* address, std::size_t size);
  /// Made at the first call for each GPU, in a function that `run_near` calls where the buffers
  /// should lie. They last until release().
  Result<StagePools*> stages(const Memory::Gpu& gpu,
                             const std::function<void(const std::function<void()>&)>& run_near);
  /// For the mapped path, likewise.
  Result<Pool<GpuCopier>*> copiers(const Memory::Gpu& gpu);
  /// Whether locate() gave it, and not that of another engine.
  bool knows(const Memory::Gpu& gpu);
  /// `near` has a bit for the number of each GPU of the transfer. With none, all the engine's
  /// count.
  Result<std::unique_ptr<GpuEvent>> capture(After after, std::uint64_t near = 0);

  void release();

 private:
  const Options& options_;
  const Runtimes runtimes_;
  /// Never held across a runtime's call, since transfers take it.
  std::mutex list_mutex_;
  std::vector<Memory::Gpu> gpus_;
  std::mutex mutex_;
  /// By the GPU's number.
  std::map<unsigned, std::unique_ptr<StagePools>> stages_;
  std::map<unsigned, std::unique_ptr<Pool<GpuCopier>>> copiers_;
};

}  // namespace railio::detail
