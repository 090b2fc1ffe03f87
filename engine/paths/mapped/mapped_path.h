#pragma once

#include "engine/paths/mapped/mapped_copy.h"
#include "engine/paths/mapped/mapping_context.h"
#include "engine/transport/data_path.h"

namespace railio::detail {

/// The destination's owner copies on a GPU, from a mapping of the source. Its chunks travel as
/// frames without a payload, on the lanes of the packed path.
class MappedPath final : public DataPath {
 public:
  explicit MappedPath(MappingContext context) : context_(std::move(context)) {}

  Path id() const override { return Path::mapped; }
  bool serves(const Transport& transport) const override { return transport.shares_memory; }
  void prepare(const Transport& transport, RegionState& region, const Memory& memory) override;
  std::shared_ptr<PeerPath> attach(PeerContext& peer, bool is_inbound) override;
  std::unique_ptr<PathBinding> bind(BindRequest& request) override;

  /// For the passive end of a lane.
  FindMapping mappings_of(const PeerContext& peer) const;

 private:
  const MappingContext context_;
};

}  // namespace railio::detail
