#pragma once

#include "engine/base/pool.h"
#include "railio/backend.h"

namespace railio::detail {

/// Room for one frame's payload, between its pages and whatever carries it.
struct Stage {
  /// If this is GPU memory, the CPU must not touch it.
  std::span<std::byte> buffer;
  std::shared_ptr<void> memory;
  /// For pages on a GPU.
  std::unique_ptr<GpuCopier> copier;
};

enum class StageMemory : std::uint8_t { pinned, on_gpu };

/// Their buffers lie end to end. May take long.
Result<std::vector<Stage>> make_gpu_stages(const Memory::Gpu& gpu, StageMemory where,
                                           std::size_t count, std::size_t bytes,
                                           const Options& options);
Result<std::vector<Stage>> make_host_stages(std::size_t count, std::size_t bytes);

/// One GPU's pinned buffers for streams, for each direction. At most half of a pool is ever held by
/// frames that wait for a stream, so peers that stall cannot stop the others.
struct StagePools {
  explicit StagePools(std::size_t each) : outgoing(each), incoming(each) {}

  Pool<Stage> outgoing;
  Pool<Stage> incoming;
};

}  // namespace railio::detail
