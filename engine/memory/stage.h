#pragma once

#include <memory>
#include <tuple>

#include "engine/base/pool.h"
#include "railio/backend.h"
#include "railio/gpu.h"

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

/// One copy on a GPU, from its start until it is known to touch nothing more. The destructor waits
/// for a copy that is still running, so declare it after the memory and the copier that it uses.
class GpuRun {
 public:
  bool has_started() const { return started_; }
  bool is_running() const { return running_ != nullptr; }
  bool has_ended() const { return started_ && !is_running(); }

  /// `copier` must stay valid until the run has ended.
  Status start(GpuCopier& copier, const GpuPages& from, const GpuPages& to, std::uint64_t length) {
    started_ = true;
    return copier.start(from, to, length).map([&] { running_.reset(&copier); });
  }

  /// Only while it runs. After an error, it has ended too.
  Status poll() {
    const Result<bool> finished = running_->finished();
    if (!finished) running_.reset();
    if (finished.value_or(false)) std::ignore = running_.release();
    return finished.map([](bool) {});
  }

 private:
  struct Drain {
    void operator()(GpuCopier* copier) const { copier->drain(); }
  };

  std::unique_ptr<GpuCopier, Drain> running_;
  bool started_ = false;
};

}  // namespace railio::detail
