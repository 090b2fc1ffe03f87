#pragma once

#include "engine/base/pool.h"
#include "railio/backend.h"

namespace railio::detail {

/// The widest word that a GPU copies.
inline constexpr std::size_t staging_alignment = 256;

/// Holds one frame's payload between its pages and the stream or NIC that carries it.
struct StagingBuffer {
  /// If this is GPU memory, the CPU must not touch it.
  std::span<std::byte> buffer;
  std::shared_ptr<void> memory;
  /// For pages on a GPU.
  std::unique_ptr<GpuCopier> copier;
};

enum class StagingMemory : std::uint8_t { pinned, on_gpu };

/// The buffers are contiguous, with `bytes` rounded up to the alignment. May take long.
Result<std::vector<StagingBuffer>> make_gpu_buffers(const Memory::Gpu& gpu, StagingMemory where,
                                                    std::size_t count, std::size_t bytes,
                                                    const Options& options);
Result<std::vector<StagingBuffer>> make_host_buffers(std::size_t count, std::size_t bytes);

/// One GPU's pinned buffers for streams, for each direction. At most half of a pool is ever held by
/// frames that wait for a stream, so peers that stall cannot stop the others.
struct StagePools {
  explicit StagePools(std::size_t each) : outgoing(each), incoming(each) {}

  Pool<StagingBuffer> outgoing;
  Pool<StagingBuffer> incoming;
};

}  // namespace railio::detail
