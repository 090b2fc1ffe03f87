#pragma once

#include "engine/memory/stage.h"
#include "engine/transport/resolved_slice.h"

namespace railio::detail {

/// The initiator's region, as it is mapped for copies into a kind of memory. Safe from any thread.
using FindMapping = std::function<Result<MappingPtr>(std::uint64_t region, MemoryKind destination)>;

/// The layout of a `copy` frame: the target's side of the chunk, and then the initiator's.
void encode_both_sides(const Chunk& chunk, Slice& scratch, Bytes& out);
/// The layout of a `check` frame: the ids of the target's regions.
void encode_sources(const Chunk& chunk, Bytes& out);
/// Whether those regions, and the lease, are still open.
ChunkResult<> check_sources(ByteView layout, std::uint64_t lease, TargetHost& host);

/// One chunk on the mapped path, at the owner of its destination.
class MappedCopy {
 public:
  MappedCopy() = default;
  MappedCopy(const MappedCopy&) = delete;
  MappedCopy& operator=(const MappedCopy&) = delete;
  ~MappedCopy() { reset(); }

  /// A read, at its initiator.
  void bind(const Chunk& chunk);
  /// A write, at its target. An error is a malformed layout; a refusal ends the copy in error().
  Status bind(const LaneHeader& request, ByteView layout, TargetHost& host,
              const FindMapping& find);
  /// Waits for a copy that is still running.
  void reset();

  /// Says whether it has ended, and is called again until it has. It never waits. Of a copy on the
  /// host it does a part, unless this round of its lane has worked already.
  bool run(Activity& activity);
  bool awaits_disk() const { return on_disk_ != nullptr; }
  /// As LaneDriver::stop_disk_work().
  bool stop_disk_work() { return !on_disk_ || on_disk_->stop(); }
  const std::optional<ChunkError>& error() const { return error_; }

 private:
  Status resolve_source(const ResolvedSlice::FindMapping& find);
  Status start();
  bool run_on_host(Activity& activity);
  bool run_on_disk();

  ResolvedSlice from_;
  ResolvedSlice to_;
  const Mapping* first_mapping_ = nullptr;
  Pool<GpuCopier>::Loan copier_;
  GpuRun run_;
  std::shared_ptr<HostCopy> on_host_;
  std::unique_ptr<DiskJob> on_disk_;
  bool is_durable_ = false;
  bool has_left_disk_ = false;
  std::optional<ChunkError> error_;
};

}  // namespace railio::detail
