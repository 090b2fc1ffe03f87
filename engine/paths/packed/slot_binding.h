#pragma once

#include "engine/plan/planner.h"
#include "engine/transport/data_path.h"

namespace railio::detail {

/// Why a session is kept off the direct path, or null: a file, or else the option `packing`, unless
/// a NIC's atomics need that path.
const char* why_packing_is_forced(const BindRequest& request, const Options& options);

/// How a session packs on a NIC: never, always, or whenever that is faster.
class SlotBinding final : public PathBinding {
 public:
  SlotBinding(const Options& options, std::span<const RegionPair> pairs)
      : PathBinding(Path::packed), options_(options), pairs_(pairs) {}

  /// After the direct path has had the request. It takes over if that cannot serve the session.
  static std::unique_ptr<SlotBinding> bind(BindRequest& request, const Options& options);

  std::optional<ChunkRule> rule_for(const Job& job, const RailSpeed& speed) const override;
  bool is_main() const override { return use_ == Use::always; }
  std::string remark(const RailSpeed& speed) const override;

  /// For each pair.
  std::vector<SlotPool*> own;
  std::vector<const SlotKeys*> remote;

 private:
  enum class Use : std::uint8_t { when_faster, not_at_all, always };

  /// Gives the rails that serve the session's regions, but not the slots.
  Available<BothSides<RailSet>> find_slots(const BindRequest& request);
  /// `gpu` is the local one, for pages that have a GPU at both ends, and otherwise null.
  PackingRates rates(const RailSpeed& speed, const Memory::Gpu* gpu, Op op) const;

  const Options& options_;
  const std::span<const RegionPair> pairs_;
  Use use_ = Use::when_faster;
  /// For `not_at_all` and `always`.
  std::string reason_;
};

}  // namespace railio::detail
