#pragma once

#include "engine/disk/disk_job.h"
#include "engine/memory/host_copy.h"
#include "engine/memory/region.h"
#include "engine/transport/chunk.h"
#include "engine/transport/lane_driver.h"

namespace railio::detail {

/// A peer's region, as this engine's CPUs or one of its GPUs reach it.
struct Mapping {
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  /// The engine's number for the GPU that runs its copies, and that GPU's copiers; or else the
  /// threads that do.
  unsigned gpu = 0;
  Pool<GpuCopier>* copiers = nullptr;
  CopyThreads* threads = nullptr;
  /// The region itself, if it is in this process. Nothing keeps such memory from being freed, so
  /// each copy passes that region's gate too.
  RegionPtr in_process_source;
  /// That is another engine's, and this one has no worker. A copy is then awaited at once, or the
  /// other could not close its region until this one's next step.
  bool awaits_copies = false;

  Gate gate;
  /// Dropped on a helper thread, once the gate is drained.
  std::shared_ptr<void> hold;
};

using MappingPtr = std::shared_ptr<Mapping>;

/// Whether a peer may do that to a region, under a lease or under none.
Status check_access(const RegionState& region, Op op, std::uint64_t lease, const TargetHost& host);

/// One side of a chunk as addresses in this process, and the gates of all that may be taken away
/// under it: regions, mappings and a lease. A copy needs them pinned.
class ResolvedSlice {
 public:
  using FindMapping = std::function<Result<MappingPtr>(std::uint64_t region)>;

  ResolvedSlice() = default;
  ResolvedSlice(const ResolvedSlice&) = delete;
  ResolvedSlice& operator=(const ResolvedSlice&) = delete;
  ~ResolvedSlice() { unpin(); }

  /// The initiator's side. It has no gates, since its transfer holds its regions.
  void bind(const Chunk& chunk);
  /// These take a slice whose bases are offsets, check it, and make them addresses.
  ChunkResult<> resolve(Op op, std::uint64_t lease, TargetHost& host);
  Status resolve(const FindMapping& find);
  void reset();

  /// Its regions, or null if it is empty or mapped. All have the same kind of memory.
  const RegionState* first_region() const { return first_region_; }
  /// RegionState::may_vanish, of any of its regions.
  bool may_vanish() const { return may_vanish_; }
  /// It lies in files. Its bases then stay offsets, and each Segment::region is a File's address.
  bool is_in_files() const { return is_in_files_; }
  /// Whether a copy on that GPU may use it.
  bool is_reached_by(unsigned gpu) const { return (reached_by_ >> gpu & 1U) != 0; }
  GpuPages pages() const { return {slice.segments, slice.indices, slice.skip}; }

  /// All the gates, or none.
  Status pin();
  void unpin();
  /// An error once an owner waits for one of them.
  Status check_open() const;

  Slice slice;

 private:
  struct Guard {
    std::shared_ptr<Gate> gate;
    /// For the error. Null for a lease or a mapping.
    const RegionState* region = nullptr;
    bool is_lease = false;

    Error error() const;
  };

  void locate(Segment& segment, const RegionState& region);
  void guard(const std::shared_ptr<RegionState>& region);

  std::vector<Guard> guards_;
  std::size_t pinned_ = 0;
  const RegionState* first_region_ = nullptr;
  bool may_vanish_ = false;
  bool is_in_files_ = false;
  std::uint64_t reached_by_ = ~std::uint64_t{0};
};

/// Polls a job whose slices are pinned, and stops it if an owner waits for one of them. Once it has
/// ended, this unpins them, sets `error` unless that is set, and gives true.
bool poll_disk_job(DiskJob& job, std::initializer_list<ResolvedSlice*> slices,
                   std::optional<ChunkError>& error);

}  // namespace railio::detail
