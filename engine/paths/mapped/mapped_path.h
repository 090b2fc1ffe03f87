#pragma once

#include "engine/paths/mapped/exporter.h"
#include "engine/paths/mapped/mapped_copy.h"
#include "engine/paths/mapped/mapping_context.h"
#include "engine/transport/data_path.h"

namespace railio::detail {

/// The mappings in both directions with one peer, for one conversation.
class PeerMappings final : public PeerPath {
 public:
  PeerMappings(const MappingContext& context, const std::shared_ptr<PeerContext>& peer,
               bool is_inbound)
      : importer(std::make_shared<Importer>(context, peer)),
        exporter(std::make_shared<Exporter>(context, peer, is_inbound)),
        is_inbound_(is_inbound) {}

  /// Null between conversations.
  static std::shared_ptr<PeerMappings> of(const PeerContext& peer);

  bool handle(const control::Message& message) override;
  // Either end may free its memory next, which must not be mapped by then.
  void close(const Error& why) override { importer->close(why), exporter->recall_all(); }
  void abort(const Error& why) override { importer->close(why), exporter->abort(why); }
  bool is_idle() const override { return importer->is_idle() && exporter->is_idle(); }

  const std::shared_ptr<Importer> importer;
  const std::shared_ptr<Exporter> exporter;

 private:
  const bool is_inbound_;
};

/// The destination's owner copies, on a GPU or with threads, from a mapping of the source. Its
/// chunks travel as frames without a payload, on the lanes of the packed path.
class MappedPath final : public DataPath {
 public:
  explicit MappedPath(MappingContext context) : context_(std::move(context)) {}

  Path id() const override { return Path::mapped; }
  bool serves(const Transport& transport) const override { return transport.shares_memory; }
  void prepare(const Transport& transport, RegionState& region,
               RegionState::OnBackend& entry) override;
  std::shared_ptr<PeerPath> attach(PeerContext& peer, bool is_inbound) override;
  std::unique_ptr<PathBinding> bind(BindRequest& request) override;

  /// For the passive end of a lane.
  FindMapping mappings_of(const PeerContext& peer) const;

 private:
  const MappingContext context_;
};

}  // namespace railio::detail
