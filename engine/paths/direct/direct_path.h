#pragma once

#include "engine/paths/packed/packed_path.h"
#include "engine/paths/packed/slot_server.h"

namespace railio::detail {

/// The NIC moves the bytes between the regions. A write's completion only says that the peer's NIC
/// has them, so a marker follows the writes down the same lane, and they count once the target has
/// answered it.
class DirectPath final : public LanePath {
 public:
  DirectPath(const Options& options, const PackedPath& packed)
      : options_(options), packed_(packed) {}

  Path id() const override { return Path::direct; }
  bool serves(const Transport& transport) const override { return transport.is_one_sided; }
  std::unique_ptr<PathBinding> bind(BindRequest& request) override;

  std::unique_ptr<LaneDriver> make_initiator(AnyLane lane, const DriverSetting& setting,
                                             RateEstimator::Limits limits,
                                             std::shared_ptr<ChunkSource> source) override;
  std::unique_ptr<LaneDriver> make_target(AnyLane lane, const DriverSetting& setting,
                                          std::unique_ptr<TargetHost> host) override;
  std::size_t notification_bytes() const override { return direct_text_bytes; }

 private:
  const Options& options_;
  const PackedPath& packed_;
};

/// Its `keys` are those of the regions, in the order of the pairs.
struct DirectBinding final : PathBinding {
  explicit DirectBinding(const Options& engine_options)
      : PathBinding(Path::direct), options(engine_options) {}

  std::optional<ChunkRule> rule_for(const Job& job, const RailSpeed& speed) const override;

  const Options& options;
};

/// `peer` is the incarnation by which its slots are counted.
std::unique_ptr<LaneDriver> make_direct_target(std::unique_ptr<DirectLane> lane,
                                               std::uint32_t generation, std::uint64_t peer,
                                               std::unique_ptr<TargetHost> host,
                                               FindSlots find_slots);

}  // namespace railio::detail
