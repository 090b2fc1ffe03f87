#include "engine/paths/packed/payload.h"

#include "engine/base/host_memory.h"
#include "engine/base/non_temporal_writer.h"

namespace railio::detail {
namespace {

/// From about this size the kernel handles a vector faster than we can copy it.
constexpr std::uint64_t vector_bytes = 4096;

std::byte* pointer(const Run& run) { return reinterpret_cast<std::byte*>(run.start); }

/// Describes as many of the next runs as `vectors` holds, and gives the part that it has filled.
std::span<iovec> take_vectors(Runs& runs, std::span<iovec> vectors) {
  std::size_t count = 0;
  while (count < vectors.size() && runs.left() > 0) {
    const Run run = runs.next(runs.left());
    vectors[count++] = {pointer(run), run.length};
  }
  return vectors.first(count);
}

bool has_long_runs(Runs runs) {
  constexpr std::uint64_t samples = 4;
  const std::uint64_t bytes = std::min(runs.left(), samples * vector_bytes);
  std::uint64_t count = 0;
  for (std::uint64_t seen = 0; seen < bytes && count <= samples + 1; ++count)
    seen += runs.next(bytes - seen).length;
  // The sample may start and end inside a run.
  return bytes >= vector_bytes && (count - 1) * vector_bytes <= bytes;
}

/// For a line or two, a call to memcpy would take longer than the copy. Beyond, its wider stores
/// win.
inline void copy_run(std::byte* to, const std::byte* from, std::uint64_t bytes) {
  if (bytes > 2 * cache_line_bytes || bytes % cache_line_bytes != 0) {
    std::memcpy(to, from, bytes);
    return;
  }
  for (std::uint64_t at = 0; at < bytes; at += cache_line_bytes)
    std::memcpy(to + at, from + at, cache_line_bytes);
}

/// Calls `copy` on the address and length of each run of the next `bytes`.
///
/// Each small run misses both the cache and the TLB, and a prefetch holds up the pipeline until its
/// page is looked up. So a batch's first lines are asked for back to back, which lets those
/// look-ups overlap, and the other lines shortly before their copy. Runs of a few lines are close
/// enough together without that.
template <class Copy>
[[gnu::flatten]] void for_each_run(Runs& runs, std::uint64_t bytes, Copy copy) {
  constexpr std::uint64_t prefetch_bytes = 1024;
  std::array<iovec, 256> batch;
  while (bytes > 0) {
    const std::uint64_t before = bytes;
    std::size_t count = 0;
    for (; count < batch.size() && bytes > 0; ++count) {
      const Run run = runs.next(bytes);
      batch[count] = {pointer(run), run.length};
      bytes -= run.length;
    }
    const auto start = [&](std::size_t i) { return static_cast<std::byte*>(batch[i].iov_base); };
    const bool are_short = before - bytes <= count * 4 * cache_line_bytes;
    for (std::size_t i = 0; i < count && !are_short; ++i) __builtin_prefetch(start(i));
    const std::size_t lookahead = are_short ? 8 : 4;
    for (std::size_t i = 0; i < count + lookahead; ++i) {
      const std::uint64_t wanted = i < count ? std::min(batch[i].iov_len, prefetch_bytes) : 0;
      for (std::uint64_t at = are_short ? 0 : cache_line_bytes; at < wanted;
           at += cache_line_bytes) {
        __builtin_prefetch(start(i) + at);
      }
      if (i >= lookahead) copy(start(i - lookahead), batch[i - lookahead].iov_len);
    }
  }
}

}  // namespace

void Payload::bind(const Chunk& chunk) {
  is_durable_ = chunk.job->is_durable;
  pages_.bind(chunk);
  start();
}

Status Payload::bind(const LaneHeader& request, ByteView layout, TargetHost& host) {
  RAILIO_TRY(pages_.slice.decode(layout, request.value));
  left_ = request.value;
  is_durable_ = request.is_durable();
  const Op op = request.kind == LaneHeader::Kind::write ? Op::write : Op::read;
  if (const ChunkResult<> resolved = pages_.resolve(op, request.lease, host); resolved) {
    start();
  } else {
    lose(resolved.error());
  }
  return {};
}

void Payload::start() {
  runs_ = Runs(pages_.slice);
  left_ = pages_.slice.length;
  kind_ = left_ > 0 ? pages_.first_region()->kind : MemoryKind();
  in_place_ = needs_staging() || has_long_runs(runs_);
}

void Payload::lose(ChunkError error) {
  if (!lost_) lost_ = std::move(error);
}

void Payload::reset() {
  disk_job_.reset();
  disk_buffer_.reset();
  has_left_disk_ = false;
  run_ = {};
  staging_.reset();
  heap_buffer_ = Bytes();
  pages_.reset();
  kind_ = {};
  lost_.reset();
  left_ = 0;
  in_place_ = false;
}

bool Payload::pin() {
  if (!lost_) lost_ = error_of(pages_.pin());
  return !lost_;
}

std::size_t Payload::expose(std::span<iovec> vectors) {
  if (needs_staging()) {
    vectors[0] = {staged_rest().data(), left_};
    return 1;
  }
  if (!pin()) return 0;
  Runs ahead = runs_;
  return take_vectors(ahead, vectors).size();
}

void Payload::advance(std::size_t bytes) {
  left_ -= bytes;
  if (needs_staging()) return;
  runs_.skip(bytes);
  pages_.unpin();
}

void Payload::gather(std::span<std::byte> to) {
  if (needs_staging() && !lost_) {
    copy_bytes(staged_rest().first(to.size()), to.data());
  } else if (pin()) {
    for_each_run(runs_, to.size(),
                 [next = to.data()](const std::byte* run, std::size_t length) mutable {
                   copy_run(next, run, length);
                   next += length;
                 });
    pages_.unpin();
  } else {
    std::ranges::fill(to, std::byte{0});
  }
  left_ -= to.size();
}

void Payload::gather_non_temporal(std::span<std::byte> to, BufferPool& buffers) {
  if (!needs_staging() && in_place() && pin()) {
    NonTemporalWriter stream(to.data());
    for_each_run(runs_, to.size(), [&](const std::byte* run, std::size_t length) {
      stream.append({run, length});
    });
    pages_.unpin();
    left_ -= to.size();
    return;
  }
  // Streamed one by one, short runs would hold up each other's cache misses.
  const BufferPool::Loan buffer = buffers.borrow_or_make();
  const std::span gathered = std::span(*buffer).first(to.size());
  gather(gathered);
  NonTemporalWriter(to.data()).append(gathered);
}

void Payload::scatter(ByteView from) {
  if (needs_staging() && !lost_) {
    copy_bytes(from, staged_rest().data());
  } else if (pin()) {
    for_each_run(runs_, from.size(),
                 [next = from.data()](std::byte* run, std::size_t length) mutable {
                   copy_run(run, next, length);
                   next += length;
                 });
    pages_.unpin();
  }
  left_ -= from.size();
}

bool Payload::copy_slot(StagingBuffer& slot, Direction direction) {
  if (on_disk()) return run_disk_job(slot.buffer.data(), direction);
  if (on_gpu() && !lost_) return is_staged() || run_copy(slot, direction);
  if (may_vanish()) {
    copy_checked(slot.buffer, direction);
  } else if (!lost_ && left_ > 0) {
    direction == Direction::gather ? gather(slot.buffer.first(left_))
                                   : scatter(slot.buffer.first(left_));
  }
  return true;
}

void Payload::copy_checked(std::span<std::byte> buffer, Direction direction) {
  if (lost_ || runs_.left() == 0 || !pin()) return;
  std::array<iovec, 1024> pages;
  while (runs_.left() > 0 && !lost_) {
    const std::uint64_t before = runs_.left();
    const std::span some = take_vectors(runs_, pages);
    const std::span bytes = buffer.subspan(pages_.slice.length - before, before - runs_.left());
    lost_ = error_of(direction == Direction::gather ? checked_gather(some, bytes)
                                                    : checked_scatter(bytes, some));
  }
  pages_.unpin();
}

StagePools* Payload::pools() {
  if (!on_gpu() || lost_) return nullptr;
  const RegionState& region = *pages_.first_region();
  if (region.stages == nullptr)
    lose(make_error(ErrorCode::unsupported, "{} cannot be served on a stream", region.label()));
  return region.stages;
}

bool Payload::run_disk_job(std::byte* buffer, Direction direction) {
  if (!disk_job_) {
    if (has_left_disk_ || !pin()) return true;
    disk_job_ = std::make_unique<DiskJob>(
        pages_.slice, buffer, DiskJob::Terms{direction == Direction::scatter, is_durable_});
  }
  has_left_disk_ = poll_disk_job(*disk_job_, {&pages_}, lost_);
  if (has_left_disk_) disk_job_.reset();
  return has_left_disk_;
}

bool Payload::stage_out(bool ahead) {
  if (on_disk()) {
    if (!disk_buffer_ && ahead && disk_buffers().are_scarce()) return false;
    if (!disk_buffer_) disk_buffer_ = disk_buffers().take(pages_.slice.length);
    return run_disk_job(disk_buffer_.get(), Direction::gather);
  }
  if (may_vanish() && !ahead && !lost_) {
    heap_buffer_.resize(pages_.slice.length);
    copy_checked(heap_buffer_, Direction::gather);
  }
  if (is_staged() || pools() == nullptr) return true;
  if (!staging_ && (!ahead || pools()->outgoing.is_mostly_idle()))
    staging_ = pools()->outgoing.borrow();
  return staging_ && run_copy(*staging_, Direction::gather);
}

void Payload::move_to_heap() {
  if (!staging_ || lost_ || !run_.has_ended() || pools()->outgoing.is_mostly_idle()) return;
  heap_buffer_.assign(staging_->buffer.data(), staging_->buffer.data() + pages_.slice.length);
  staging_.reset();
}

void Payload::prepare_receive() {
  if (on_disk() && !disk_buffer_) disk_buffer_ = disk_buffers().take(pages_.slice.length);
  if (may_vanish() && !lost_) heap_buffer_.resize(pages_.slice.length);
  if (staging_ || !heap_buffer_.empty() || pools() == nullptr) return;
  if (pools()->incoming.is_mostly_idle()) staging_ = pools()->incoming.borrow();
  if (!staging_) heap_buffer_.resize(pages_.slice.length);
}

bool Payload::stage_in() {
  if (on_disk()) return run_disk_job(disk_buffer_.get(), Direction::scatter);
  if (may_vanish()) copy_checked(heap_buffer_, Direction::scatter);
  if (is_staged()) return true;
  if (!staging_) {
    staging_ = pools()->incoming.borrow();
    if (!staging_) return false;
    copy_bytes(std::exchange(heap_buffer_, {}), staging_->buffer.data());
  }
  if (!run_copy(*staging_, Direction::scatter)) return false;
  staging_.reset();
  return true;
}

bool Payload::run_copy(StagingBuffer& stage, Direction direction) {
  if (run_.is_running()) {
    lost_ = error_of(run_.poll());
  } else if (pin()) {
    const std::uint64_t length = pages_.slice.length;
    const std::uint64_t index = 0;
    const Segment whole = whole_buffer(stage.buffer.data(), length);
    const GpuPages packed{{&whole, 1}, {&index, 1}};
    lost_ = error_of(direction == Direction::gather
                         ? run_.start(*stage.copier, pages_.pages(), packed, length)
                         : run_.start(*stage.copier, packed, pages_.pages(), length));
  }
  if (run_.is_running()) return false;
  pages_.unpin();
  return true;
}

}  // namespace railio::detail
