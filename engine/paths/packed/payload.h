#pragma once

#include <sys/uio.h>

#include "engine/disk/disks.h"
#include "engine/memory/stage.h"
#include "engine/transport/resolved_slice.h"

namespace railio::detail {

/// The local memory that one frame's bytes come from or go to, and how far they have got.
///
/// On the target a region may close, or a lease end, at any moment. From then on the payload is
/// `lost`: it gives zeros and drops what it gets, so that the stream stays in step, and the frame
/// ends in an error.
class Payload {
 public:
  enum class Direction : std::uint8_t { gather, scatter };

  /// Past this many vectors, a system call gains nothing from more.
  static constexpr std::size_t max_vectors = 256;

  /// The initiator's side of a chunk.
  void bind(const Chunk& chunk);
  /// The target's side. An error is a malformed layout; a request that is only refused is `lost`.
  Status bind(const LaneHeader& request, ByteView layout, TargetHost& host);
  void lose(ChunkError error);
  /// Waits for a GPU copy or disk I/O that is still running.
  void reset();

  std::uint64_t left() const { return left_; }
  const std::optional<ChunkError>& lost() const { return lost_; }
  MemoryKind kind() const { return kind_; }
  bool on_gpu() const { return kind_.is_gpu(); }
  bool on_disk() const { return kind_.is_file(); }
  /// Its copy runs beside the worker, and is polled.
  bool is_asynchronous() const { return on_gpu() || on_disk(); }
  /// It lies in a mapped file.
  bool may_vanish() const { return pages_.may_vanish(); }
  /// As LaneDriver::stop_disk_work().
  bool stop_disk_work() { return !disk_job_ || disk_job_->stop(); }
  /// It has a buffer for a file, of which the engine has enough in use.
  bool holds_scarce_buffer() const { return disk_buffer_ && disk_buffers().are_scarce(); }

  /// Copies all of the payload to or from a slot, which must stay valid until reset(). It never
  /// waits: call it again until it gives true.
  bool copy_slot(StagingBuffer& slot, Direction direction);

  /// Whether the stream should use the memory where it lies, through expose() and advance(), which
  /// go together. Otherwise gather() and scatter() copy, which is faster for small pieces.
  bool in_place() const { return in_place_ && !lost_; }
  /// Describes the next bytes, and returns the number of vectors: 0 if it has just been lost.
  std::size_t expose(std::span<iovec> vectors);
  void advance(std::size_t bytes);
  void gather(std::span<std::byte> to);
  /// Like gather(), but with non-temporal stores, and for no more than a Buffer holds.
  void gather_non_temporal(std::span<std::byte> to, BufferPool& buffers);
  void scatter(ByteView from);

  /// On a stream, GPU memory passes through a pinned buffer, and files through the heap.
  /// The calls that give a bool are polled, as copy_slot() is.
  ///
  /// Before sending. A frame that is only `ahead` of its turn leaves scarce buffers to others.
  bool stage_out(bool ahead);
  bool awaits_buffer() const { return on_gpu() && !lost_ && !run_.has_started(); }
  bool is_copying() const { return run_.is_running(); }
  /// For a frame whose stream is full: moves its bytes to the heap, if pinned buffers are scarce.
  void move_to_heap();
  /// Before receiving, and after.
  void prepare_receive();
  bool stage_in();

 private:
  void start();
  bool pin();
  bool is_staged() const { return !on_gpu() || lost_ || run_.has_ended(); }
  bool needs_staging() const { return is_asynchronous() || may_vanish(); }
  /// Copies all of a payload that lies in a mapped file.
  void copy_checked(std::span<std::byte> buffer, Direction direction);
  /// Null if the payload is lost, or in host memory.
  StagePools* pools();
  bool run_copy(StagingBuffer& stage, Direction direction);
  bool run_disk_job(std::byte* buffer, Direction direction);
  DiskBuffers& disk_buffers() const { return pages_.first_region()->file->disks->buffers(); }
  std::span<std::byte> staged_rest() {
    if (disk_buffer_) return {disk_buffer_.get() + pages_.slice.length - left_, left_};
    return (staging_ ? staging_->buffer : std::span(heap_buffer_))
        .subspan(pages_.slice.length - left_, left_);
  }

  ResolvedSlice pages_;
  Runs runs_;
  std::uint64_t left_ = 0;
  MemoryKind kind_;
  bool in_place_ = false;
  std::optional<ChunkError> lost_;

  Pool<StagingBuffer>::Loan staging_;
  /// Stands in for the pinned buffer while the frame waits for its stream.
  Bytes heap_buffer_;
  GpuRun run_;
  DiskBuffers::Loan disk_buffer_;
  std::unique_ptr<DiskJob> disk_job_;
  bool is_durable_ = false;
  bool has_left_disk_ = false;
};

}  // namespace railio::detail
