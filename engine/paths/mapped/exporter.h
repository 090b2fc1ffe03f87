#pragma once

#include "engine/paths/mapped/importer.h"

namespace railio::detail {

/// Lets one peer map this engine's regions, and takes that back. A recall that times out needs no
/// fence: a mapping is only read, and a read counts only if the region outlasted it.
class Exporter final : public RegionUser, public std::enable_shared_from_this<Exporter> {
 public:
  /// An inbound peer may map any region that peers may read, and another only those it is offered.
  Exporter(const MappingContext& context, std::shared_ptr<PeerContext> peer, bool is_inbound)
      : context_(context), peer_(std::move(peer)), is_inbound_(is_inbound) {}

  /// Has the peer map our region of each request, for copies into its own. It gives no mappings.
  void offer(const std::vector<MapRequest>& requests, Mapped answered);

  void on(const control::AskShares& ask);
  void on(const control::RegionsMapped& answer);
  void on(const control::Unmapped& answer);

  void release_region(std::uint64_t region, const Error& why, Task released) override;
  void recall_all();
  bool is_idle() const { return exported_.empty(); }
  void abort(const Error& why);

 private:
  void export_region(const RegionPtr& region);
  void recall(std::uint64_t id, RegionPtr& region);
  Result<RegionPtr> find(std::uint64_t region);

  const MappingContext& context_;
  const std::shared_ptr<PeerContext> peer_;
  const bool is_inbound_;
  /// By id. A region is null from its recall until the peer has unmapped it.
  std::map<std::uint64_t, RegionPtr> exported_;
  Recalls recalls_{context_.runtime, [](Recalls::Kind /*kind*/, const Task& fenced) { fenced(); }};
  std::map<std::uint64_t, Mapped> offers_;
  std::uint64_t last_offer_ = 0;
  bool is_sharing_ = false;
  bool is_aborted_ = false;
};

}  // namespace railio::detail
