#pragma once

#include "engine/paths/mapped/exporter.h"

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

}  // namespace railio::detail
