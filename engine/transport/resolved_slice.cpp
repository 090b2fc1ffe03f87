#include "engine/transport/resolved_slice.h"

namespace railio::detail {

Status check_access(const RegionState& region, Op op, std::uint64_t lease, const TargetHost& host) {
  if (region.memory.access < (op == Op::write ? Access::write : Access::read)) {
    return fail(ErrorCode::denied, "{} does not let peers {} it", region.label(),
                op == Op::write ? "write" : "read");
  }
  if (region.leased && lease == 0 && !host.is_own())
    return fail(ErrorCode::denied, "{} takes only transfers under a lease", region.label());
  return {};
}

void ResolvedSlice::locate(Segment& segment, const RegionState& region) {
  is_in_files_ = region.file != nullptr;
  if (region.file) {
    segment.region = reinterpret_cast<std::uintptr_t>(region.file.get());
  } else {
    segment.base += region.address();
  }
}

void ResolvedSlice::bind(const Chunk& chunk) {
  slice.assign(chunk.job->plan, chunk.range, local_side);
  for (Segment& segment : slice.segments) {
    const RegionState& region = *chunk.job->pairs[segment.region].local;
    locate(segment, region);
    may_vanish_ |= region.may_vanish;
    if (first_region_ == nullptr) first_region_ = &region;
  }
}

void ResolvedSlice::guard(const std::shared_ptr<RegionState>& region) {
  guards_.push_back({{region, &region->gate}, region.get()});
}

ChunkResult<> ResolvedSlice::resolve(Op op, std::uint64_t lease, TargetHost& host) {
  const LeaseTerms* terms = nullptr;
  if (lease != 0) {
    RAILIO_TRY_GET(entry, host.enter_lease(lease));
    terms = &entry->terms;
    guards_.push_back({{entry, &entry->gate}, nullptr, true});
  }
  const std::size_t first_guard = guards_.size();
  const RegionState* region = nullptr;
  Slice::Reach reach(slice);
  for (const Segment& segment : slice.segments) {
    if (region == nullptr || region->id != segment.region) {
      RAILIO_TRY_GET(found, host.find_region(segment.region));
      guard(found);
      region = found.get();
      if (first_region_ == nullptr) first_region_ = region;
      reached_by_ &= region->reached_by;
      may_vanish_ |= region->may_vanish;
      RAILIO_TRY(check_access(*region, op, lease, host));
    }
    if (!reach(segment).at_most(region->memory.size)) {
      return fail(ErrorCode::invalid_argument, "a piece is out of range for {}, which has {} bytes",
                  region->label(), region->memory.size);
    }
    if (region->kind != first_region_->kind) {
      return fail(ErrorCode::unsupported,
                  "{} is not in the kind of memory that its frame starts in", region->label());
    }
  }
  // Each run of segments in one region has added a guard.
  auto next = guards_.begin() + static_cast<std::ptrdiff_t>(first_guard);
  if (terms != nullptr) {
    RAILIO_TRY(terms->check(op, slice, [&](std::uint64_t id) {
      return std::find_if(next, guards_.end(), [id](auto& each) { return each.region->id == id; })
          ->region->label();
    }));
  }
  for (Segment& segment : slice.segments) {
    if (next->region->id != segment.region) ++next;
    locate(segment, *next->region);
  }
  return {};
}

Status ResolvedSlice::resolve(const FindMapping& find) {
  Slice::Reach reach(slice);
  for (Segment& segment : slice.segments) {
    RAILIO_TRY_GET(found, find(segment.region));
    Mapping& mapping = *found;
    guards_.push_back({{found, &mapping.gate}});
    if (mapping.in_process_source) {
      guard(mapping.in_process_source);
      may_vanish_ |= mapping.in_process_source->may_vanish;
    }
    reached_by_ &= std::uint64_t{1} << mapping.gpu;
    if (!reach(segment).at_most(mapping.size)) {
      return fail(ErrorCode::invalid_argument,
                  "a piece is out of range for its mapped source of {} bytes", mapping.size);
    }
    const bool is_file = mapping.in_process_source && mapping.in_process_source->file;
    if (&segment != slice.segments.data() && is_file != is_in_files_)
      return fail(ErrorCode::unsupported, "a copy's sources are both files and memory");
    is_file ? locate(segment, *mapping.in_process_source) : void(segment.base += mapping.address);
  }
  return {};
}

void ResolvedSlice::reset() {
  unpin();
  guards_.clear();
  first_region_ = nullptr;
  may_vanish_ = is_in_files_ = false;
  reached_by_ = ~std::uint64_t{0};
}

Error ResolvedSlice::Guard::error() const {
  if (region != nullptr) return region->closed_error();
  return is_lease ? unknown_lease() : Error{ErrorCode::closed, "the mapped source is closed"};
}

Status ResolvedSlice::pin() {
  for (; pinned_ < guards_.size(); ++pinned_) {
    const Guard& guard = guards_[pinned_];
    if (guard.gate->enter()) continue;
    unpin();
    return fail(guard.error());
  }
  return {};
}

Status ResolvedSlice::check_open() const {
  for (const Guard& guard : guards_) {
    if (guard.gate->is_sealed()) return fail(guard.error());
  }
  return {};
}

void ResolvedSlice::unpin() {
  while (pinned_ > 0) guards_[--pinned_].gate->leave();
}

bool poll_disk_job(DiskJob& job, std::initializer_list<ResolvedSlice*> slices,
                   std::optional<ChunkError>& error) {
  std::optional<Error> closed;
  for (const ResolvedSlice* slice : slices) {
    if (!closed) closed = error_of(slice->check_open());
  }
  if (!(closed ? job.stop() : job.has_ended())) return false;
  if (const std::optional<Error> failure = job.error(); failure && !error) {
    error = closed.value_or(*failure);
    if (!closed) error->path = job.failed_path();
  }
  for (ResolvedSlice* slice : slices) slice->unpin();
  return true;
}

}  // namespace railio::detail
