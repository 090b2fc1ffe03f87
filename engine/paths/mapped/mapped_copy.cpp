#include "engine/paths/mapped/mapped_copy.h"

#include "engine/paths/mapped/mapped_binding.h"

namespace railio::detail {

void encode_both_sides(const Chunk& chunk, Slice& scratch, Bytes& out) {
  std::uint32_t first_bytes = 0;
  out.resize(sizeof first_bytes);
  chunk.encode(remote_side, scratch, out);
  first_bytes = static_cast<std::uint32_t>(out.size() - sizeof first_bytes);
  std::memcpy(out.data(), &first_bytes, sizeof first_bytes);
  chunk.encode(local_side, scratch, out);
}

void encode_sources(const Chunk& chunk, Bytes& out) {
  const Job& job = *chunk.job;
  const Plan::Block* const last = job.plan.block_at(chunk.range.end - 1);
  for (const Plan::Block* block = job.plan.block_at(chunk.range.begin); block <= last; ++block)
    append_bytes(out, job.pairs[block->pair].remote->id);
}

ChunkResult<> check_sources(ByteView layout, std::uint64_t lease, TargetHost& host) {
  if (lease != 0) RAILIO_TRY(host.enter_lease(lease));
  for (std::uint64_t id = 0; layout.size() >= sizeof id; layout = layout.subspan(sizeof id)) {
    std::memcpy(&id, layout.data(), sizeof id);
    RAILIO_TRY_GET(region, host.find_region(id));
    RAILIO_TRY(check_access(*region, Op::read, lease, host));
  }
  return {};
}

void MappedCopy::bind(const Chunk& chunk) {
  is_durable_ = chunk.job->is_durable;
  to_.bind(chunk);
  from_.slice.assign(chunk.job->plan, chunk.range, remote_side);
  error_ = error_of(resolve_source(
      [&](std::uint64_t pair) { return chunk.bound<MappedBinding>().source(pair); }));
}

Status MappedCopy::bind(const LaneHeader& request, ByteView layout, TargetHost& host,
                        const FindMapping& find) {
  const std::uint64_t bytes = request.value;
  is_durable_ = request.is_durable();
  std::uint32_t first_bytes = 0;
  if (layout.size() >= sizeof first_bytes) {
    std::memcpy(&first_bytes, layout.data(), sizeof first_bytes);
    layout = layout.subspan(sizeof first_bytes);
  }
  if (bytes == 0 || bytes > Slice::max_mapped_bytes || first_bytes > layout.size()) {
    return fail(ErrorCode::invalid_argument,
                "a mapped copy is malformed: it states {} bytes, and a first layout of {}", bytes,
                first_bytes);
  }
  RAILIO_TRY(to_.slice.decode(layout.first(first_bytes), bytes, SliceUse::mapped));
  RAILIO_TRY(from_.slice.decode(layout.subspan(first_bytes), bytes, SliceUse::mapped));
  error_ = error_of(to_.resolve(Op::write, request.lease, host));
  if (error_) return {};
  error_ = error_of(
      resolve_source([&](std::uint64_t region) { return find(region, to_.first_region()->kind); }));
  return {};
}

Status MappedCopy::resolve_source(const ResolvedSlice::FindMapping& find) {
  RAILIO_TRY(from_.resolve([&](std::uint64_t region) -> Result<MappingPtr> {
    Result<MappingPtr> found = find(region);
    if (found && first_mapping_ == nullptr) first_mapping_ = found->get();
    if (!found || (*found)->threads == first_mapping_->threads) return found;
    return fail(ErrorCode::unsupported, "a copy's sources are both on the host and on a GPU");
  }));
  if (to_.is_in_files() && (from_.is_in_files() || first_mapping_->threads == nullptr))
    return fail(ErrorCode::unsupported, "a file is written only from host memory");
  if (first_mapping_->threads != nullptr) return {};
  if (from_.is_reached_by(first_mapping_->gpu) && to_.is_reached_by(first_mapping_->gpu)) return {};
  return fail(ErrorCode::unsupported, "no one GPU reaches all the memory of the copy");
}

void MappedCopy::reset() {
  if (on_host_) std::exchange(on_host_, nullptr)->stop();
  on_disk_.reset();
  has_left_disk_ = false;
  run_ = {};
  copier_.reset();
  from_.reset();
  to_.reset();
  first_mapping_ = nullptr;
  error_.reset();
}

Status MappedCopy::start() {
  RAILIO_TRY(to_.pin());
  RAILIO_TRY(from_.pin());
  RAILIO_TRY(run_.start(*copier_, from_.pages(), to_.pages(), to_.slice.length));
  if (!first_mapping_->awaits_copies) return {};
  copier_->drain();
  return run_.poll();
}

bool MappedCopy::run_on_host(Activity& activity) {
  if (!on_host_) {
    error_ = error_of(to_.pin().and_then([this] { return from_.pin(); }));
    if (!error_) {
      on_host_ = std::make_shared<HostCopy>(from_.slice, to_.slice,
                                            from_.may_vanish() || to_.may_vanish());
      first_mapping_->threads->help_with(on_host_);
    }
  }
  if (!error_) {
    while ((activity != Activity::worked || first_mapping_->awaits_copies) && on_host_->copy_part())
      activity = Activity::worked;
    if (on_host_->has_ended()) {
      error_ = error_of(on_host_->status());
    } else {
      // The owner must not have to wait for all that a peer has queued.
      error_ = error_of(to_.check_open().and_then([this] { return from_.check_open(); }));
      if (!error_) return false;
      on_host_->stop();
    }
  }
  from_.unpin();
  to_.unpin();
  return true;
}

bool MappedCopy::run_on_disk() {
  if (!on_disk_) {
    error_ = error_of(to_.pin().and_then([this] { return from_.pin(); }));
    if (error_) return to_.unpin(), true;
    const bool writes = to_.is_in_files();
    const ResolvedSlice& memory = writes ? from_ : to_;
    on_disk_ = std::make_unique<DiskJob>((writes ? to_ : from_).slice, memory.slice,
                                         DiskJob::Terms{writes, is_durable_, memory.may_vanish()});
  }
  has_left_disk_ = poll_disk_job(*on_disk_, {&from_, &to_}, error_);
  if (has_left_disk_) on_disk_.reset();
  return has_left_disk_;
}

bool MappedCopy::run(Activity& activity) {
  if (error_ || run_.has_ended() || has_left_disk_) return true;
  if (from_.is_in_files() || to_.is_in_files()) return run_on_disk();
  if (first_mapping_->threads != nullptr) return run_on_host(activity);
  if (!copier_) copier_ = first_mapping_->copiers->borrow();
  if (!copier_) return false;
  error_ = error_of(run_.is_running() ? run_.poll() : start());
  if (run_.is_running()) return false;
  copier_.reset();
  from_.unpin();
  to_.unpin();
  return true;
}

}  // namespace railio::detail
