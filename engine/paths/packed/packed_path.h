#pragma once

#include "engine/paths/mapped/mapped_path.h"

namespace railio::detail {

/// The source gathers a chunk into a frame, which carries its own slice of the layout. The owner of
/// the memory checks it, does the copy, and answers. On a stream the frames are the lane's bytes;
/// on a NIC they pass through a slot at each end.
class PackedPath final : public LanePath {
 public:
  PackedPath(Runtime& runtime, Gpus& gpus, const Placement& placement, const MappedPath& mapped)
      : runtime_(runtime), gpus_(gpus), placement_(placement), mapped_(mapped) {}

  Path id() const override { return Path::packed; }
  bool serves(const Transport& /*transport*/) const override { return true; }
  void prepare(const Transport& transport, RegionState& region,
               RegionState::OnBackend& entry) override;
  std::unique_ptr<PathBinding> bind(BindRequest& request) override;
  void add_to(Stats& stats) const override;
  void release() override;

  std::unique_ptr<LaneDriver> make_initiator(AnyLane lane, const DriverSetting& setting,
                                             RateEstimator::Limits limits,
                                             std::shared_ptr<ChunkSource> source) override;
  std::unique_ptr<LaneDriver> make_target(AnyLane lane, const DriverSetting& setting,
                                          std::unique_ptr<TargetHost> host) override;
  std::size_t notification_bytes() const override { return packed_text_bytes; }

  /// The slots to lend for a kind of memory, or null. Safe from any thread.
  SlotPool* slots_to_lend(const Transport& transport, MemoryKind kind) const;

 private:
  using SlotsKey = std::pair<std::size_t, MemoryKind>;

  /// Makes them at the first call for that kind of memory; after a failure, the next tries again.
  /// For GPU memory that is not registered with the backend, pinned host memory will do.
  Available<SlotPools*> slots_for(const Transport& transport, const RegionState& region,
                                  RegionState::OnBackend& entry);
  Result<SlotPools> make_slots(Backend& backend, const Memory& memory, StagingMemory where,
                               RailSet rails) const;
  SlotPools* find_slots(SlotsKey key) const;

  Runtime& runtime_;
  Gpus& gpus_;
  const Placement& placement_;
  const MappedPath& mapped_;
  /// Serializes the making of pools, which is too slow for `mutex_`: workers take that.
  Mutex making_;
  mutable Mutex mutex_;
  std::map<SlotsKey, std::unique_ptr<SlotPools>> slots_ RAILIO_GUARDED_BY(mutex_);
};

/// The target's end of a stream of frames. It refuses payloads of over `frame_bytes`.
std::unique_ptr<LaneDriver> make_packed_target(AnyLane lane, std::uint32_t generation,
                                               BufferPool& buffers, std::uint64_t frame_bytes,
                                               std::unique_ptr<TargetHost> host,
                                               FindMapping find_mapping);

}  // namespace railio::detail
