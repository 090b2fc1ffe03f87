#pragma once

#include <sys/uio.h>

#include <memory>
#include <span>
#include <vector>

#include "engine/lanes/chunk.h"
#include "engine/lanes/lane_driver.h"
#include "engine/packed/pools.h"
#include "engine/plan/runs.h"

namespace railio::detail {

/// The local memory that one frame's bytes come from or go to, and how far they have got.
///
/// On the target a region may close, or a lease end, at any moment. From then on the payload is
/// `lost`: it gives zeros and drops what it gets, so that the stream stays in step, and the frame
/// ends in an error.
class Payload {
 public:
  /// Past this many vectors, a system call gains nothing from more.
  static constexpr std::size_t most_vectors = 256;

  Payload() = default;
  Payload(const Payload&) = delete;
  Payload& operator=(const Payload&) = delete;
  ~Payload() { reset(); }

  /// The initiator's side of a chunk.
  void bind(const Chunk& chunk);
  /// The target's side. An error is a malformed layout; a request that is only refused is `lost`.
  Status bind(ByteView layout, std::uint64_t bytes, Op op, std::uint64_t lease, TargetHost& host);
  void lose(Error error);
  /// Waits for a GPU copy that is still running.
  void reset();

  std::uint64_t left() const { return left_; }
  const std::optional<Error>& lost() const { return lost_; }
  bool on_gpu() const { return pools_ != nullptr; }

  /// Whether the stream should use the memory where it lies, through expose() and advance(), which
  /// go together. Otherwise gather() and scatter() copy, which is faster for small pieces.
  bool in_place() const { return in_place_ && !lost_; }
  /// Describes the next bytes, and returns the number of vectors: 0 if it has just been lost.
  std::size_t expose(std::span<iovec> vectors);
  void advance(std::size_t bytes);
  void gather(std::span<std::byte> to);
  void scatter(ByteView from);

  /// GPU memory passes through a pinned buffer. These never wait: those that give a bool say
  /// whether they are done, and are called again until they are.
  ///
  /// Before sending. A frame that is only `ahead` of its turn leaves scarce buffers to others.
  bool stage_out(bool ahead);
  bool awaits_stage() const { return on_gpu() && !lost_ && gpu_state_ == GpuState::unstaged; }
  bool is_copying() const { return gpu_state_ == GpuState::copying; }
  /// For a frame whose stream is full: moves its bytes to the heap, if pinned buffers are scarce.
  void spill();
  /// Before receiving, and after.
  void make_room();
  bool land();

 private:
  enum class GpuState : std::uint8_t { unstaged, copying, finished };

  void start();
  Status resolve(Op op, std::uint64_t lease, TargetHost& host);
  bool pin();
  void unpin();
  bool run_copy(Status (GpuStage::*start_copy)(const GpuCopy&));
  std::span<std::byte> staged_rest() {
    return (stage_ ? stage_->buffer() : std::span(spilled_)).subspan(slice_.length - left_, left_);
  }

  /// Bases are addresses.
  Slice slice_;
  Runs runs_;
  std::uint64_t left_ = 0;
  bool in_place_ = false;
  std::optional<Error> lost_;

  /// Regions that may close under us; the first `pinned_` cannot just now.
  std::vector<std::shared_ptr<RegionState>> guarded_;
  std::size_t pinned_ = 0;
  std::shared_ptr<Gate> lease_;
  bool lease_pinned_ = false;

  StagePools* pools_ = nullptr;
  Pool<GpuStage>::Loan stage_;
  /// Stands in for the pinned buffer while the frame waits for its stream.
  Bytes spilled_;
  GpuState gpu_state_ = GpuState::unstaged;
};

}  // namespace railio::detail
