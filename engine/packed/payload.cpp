#include "engine/packed/payload.h"

#include <cstring>

#include "engine/base/bytes.h"
#include "engine/base/errors.h"
#include "engine/core/region_state.h"
#include "engine/lanes/lane_header.h"

namespace railio::detail {
namespace {

/// From about this size the kernel handles a vector faster than we can copy it.
constexpr std::uint64_t vector_bytes = 4096;

std::byte* pointer(const Run& run) { return reinterpret_cast<std::byte*>(run.start); }

bool has_long_runs(Runs runs) {
  constexpr std::uint64_t samples = 4;
  const std::uint64_t bytes = std::min(runs.left(), samples * vector_bytes);
  std::uint64_t count = 0;
  for (std::uint64_t seen = 0; seen < bytes && count <= samples + 1; ++count) {
    seen += runs.next(bytes - seen).length;
  }
  // The sample may start and end inside a run.
  return bytes >= vector_bytes && (count - 1) * vector_bytes <= bytes;
}

/// Calls `copy` on the runs of the next `bytes`.
///
/// Each small run misses both the cache and the TLB, and a prefetch holds up the pipeline until its
/// page is looked up. So a batch's first lines are asked for back to back, which lets those
/// look-ups overlap, and the other lines shortly before their copy.
template <class Copy>
void for_each_run(Runs& runs, std::uint64_t bytes, Copy copy) {
  constexpr std::size_t lookahead = 4;
  constexpr std::uint64_t prefetch_bytes = 1024;
  constexpr std::uint64_t line_bytes = 64;
  std::array<Run, 64> batch;
  while (bytes > 0) {
    std::size_t count = 0;
    for (; count < batch.size() && bytes > 0; bytes -= batch[count++].length) {
      batch[count] = runs.next(bytes);
    }
    for (std::size_t i = 0; i < count; ++i) __builtin_prefetch(pointer(batch[i]));
    for (std::size_t i = 0; i < count + lookahead; ++i) {
      const std::uint64_t wanted = i < count ? std::min(batch[i].length, prefetch_bytes) : 0;
      for (std::uint64_t at = line_bytes; at < wanted; at += line_bytes) {
        __builtin_prefetch(pointer(batch[i]) + at);
      }
      if (i >= lookahead) copy(batch[i - lookahead]);
    }
  }
}

}  // namespace

void Payload::bind(const Chunk& chunk) {
  slice_.assign(chunk.job->plan, chunk.range, local_side);
  for (Segment& segment : slice_.segments) {
    const RegionState& region = *chunk.job->bindings->local[segment.region];
    segment.base += region.address();
    pools_ = region.stages;
  }
  start();
}

Status Payload::bind(ByteView layout, std::uint64_t bytes, Op op, std::uint64_t lease,
                     TargetHost& host) {
  RAILIO_TRY(slice_.decode(layout, bytes));
  left_ = bytes;
  if (const Status resolved = resolve(op, lease, host); resolved) {
    start();
  } else {
    lose(resolved.error());
  }
  return {};
}

Status Payload::resolve(Op op, std::uint64_t lease, TargetHost& host) {
  if (lease != 0) {
    auto gate = host.enter_lease(lease);
    RAILIO_TRY(gate);
    lease_ = std::move(*gate);
  }
  for (Segment& segment : slice_.segments) {
    if (guarded_.empty() || guarded_.back()->id != segment.region) {
      auto found = host.find_region(segment.region);
      RAILIO_TRY(found);
      guarded_.push_back(std::move(*found));
    }
    const RegionState& region = *guarded_.back();
    if (region.memory.access < (op == Op::write ? Access::write : Access::read)) {
      return fail(ErrorCode::denied, "{} does not let peers {} it", region.label(),
                  op == Op::write ? "write" : "read");
    }
    if (region.leased && lease == 0) {
      return fail(ErrorCode::denied, "{} takes only transfers under a lease", region.label());
    }
    if (!slice_.reach(segment).at_most(region.memory.size)) {
      return fail(ErrorCode::invalid_argument, "a piece is out of range for {}", region.label());
    }
    if (region.gpu() != guarded_.front()->gpu() ||
        (region.gpu() >= 0 && region.stages == nullptr)) {
      return fail(ErrorCode::unsupported, "{} cannot be served in this frame", region.label());
    }
    segment.base += region.address();
  }
  if (!guarded_.empty()) pools_ = guarded_.front()->stages;
  return {};
}

void Payload::start() {
  runs_ = Runs(slice_);
  left_ = slice_.length;
  if (left_ == 0) pools_ = nullptr;
  in_place_ = on_gpu() || has_long_runs(runs_);
}

void Payload::lose(Error error) {
  if (!lost_) lost_ = std::move(error);
}

void Payload::reset() {
  if (gpu_state_ == GpuState::copying) stage_->drain();
  stage_.reset();
  spilled_ = Bytes();
  unpin();
  guarded_.clear();
  lease_.reset();
  gpu_state_ = GpuState::unstaged;
  pools_ = nullptr;
  lost_.reset();
  left_ = 0;
  in_place_ = false;
}

bool Payload::pin() {
  if (lease_ && !lost_ && !lease_pinned_) {
    lease_pinned_ = lease_->enter();
    if (!lease_pinned_) lose(unknown_lease());
  }
  for (; !lost_ && pinned_ < guarded_.size(); ++pinned_) {
    if (guarded_[pinned_]->gate.enter()) continue;
    lose(guarded_[pinned_]->closed_error());
    unpin();
    return false;
  }
  return !lost_;
}

void Payload::unpin() {
  if (std::exchange(lease_pinned_, false)) lease_->leave();
  while (pinned_ > 0) guarded_[--pinned_]->gate.leave();
}

std::size_t Payload::expose(std::span<iovec> vectors) {
  if (on_gpu()) {
    vectors[0] = {staged_rest().data(), left_};
    return 1;
  }
  if (!pin()) return 0;
  std::size_t count = 0;
  for (Runs ahead = runs_; ahead.left() > 0 && count < vectors.size();) {
    const Run run = ahead.next(ahead.left());
    vectors[count++] = {pointer(run), run.length};
  }
  return count;
}

void Payload::advance(std::size_t bytes) {
  left_ -= bytes;
  if (on_gpu()) return;
  runs_.skip(bytes);
  unpin();
}

void Payload::gather(std::span<std::byte> to) {
  left_ -= to.size();
  if (!pin()) {
    std::ranges::fill(to, std::byte{0});
    return;
  }
  for_each_run(runs_, to.size(), [next = to.data()](const Run& run) mutable {
    std::memcpy(next, pointer(run), run.length);
    next += run.length;
  });
  unpin();
}

void Payload::scatter(ByteView from) {
  if (on_gpu() && !lost_) {
    copy_bytes(from, staged_rest().data());
  } else if (pin()) {
    for_each_run(runs_, from.size(), [next = from.data()](const Run& run) mutable {
      std::memcpy(pointer(run), next, run.length);
      next += run.length;
    });
    unpin();
  }
  left_ -= from.size();
}

bool Payload::stage_out(bool ahead) {
  if (!on_gpu() || lost_ || gpu_state_ == GpuState::finished) return true;
  if (!stage_ && (!ahead || pools_->outgoing.has_plenty())) stage_ = pools_->outgoing.borrow();
  return stage_ && run_copy(&GpuStage::gather);
}

void Payload::spill() {
  if (!stage_ || gpu_state_ != GpuState::finished || pools_->outgoing.has_plenty()) return;
  spilled_.assign(stage_->buffer().data(), stage_->buffer().data() + slice_.length);
  stage_.reset();
}

void Payload::make_room() {
  if (!on_gpu() || lost_ || stage_ || !spilled_.empty()) return;
  if (pools_->incoming.has_plenty()) stage_ = pools_->incoming.borrow();
  if (!stage_) spilled_.resize(slice_.length);
}

bool Payload::land() {
  if (!on_gpu() || lost_ || gpu_state_ == GpuState::finished) return true;
  if (!stage_) {
    stage_ = pools_->incoming.borrow();
    if (!stage_) return false;
    copy_bytes(std::exchange(spilled_, {}), stage_->buffer().data());
  }
  if (!run_copy(&GpuStage::scatter)) return false;
  stage_.reset();
  return true;
}

bool Payload::run_copy(Status (GpuStage::*start_copy)(const GpuCopy&)) {
  Result<bool> finished = true;
  if (gpu_state_ == GpuState::copying) {
    finished = stage_->finished();
  } else if (pin()) {
    const GpuCopy copy{slice_.segments, slice_.indices, slice_.skip, slice_.length};
    finished = ((*stage_).*start_copy)(copy).map([] { return false; });
    gpu_state_ = GpuState::copying;
  }
  if (finished && !*finished) return false;
  if (!finished) {
    stage_->drain();
    lose(finished.error());
  }
  gpu_state_ = GpuState::finished;
  unpin();
  return true;
}

}  // namespace railio::detail
