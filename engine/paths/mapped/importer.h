#pragma once

#include "engine/paths/mapped/mapping_context.h"
#include "engine/transport/peer_context.h"
#include "engine/transport/resolved_slice.h"

namespace railio::detail {

/// A region of the peer and one of ours, of which the source is to be mapped.
struct MapRequest {
  std::uint64_t remote = 0;
  RegionPtr local;
};

using Mapped = std::function<void(const Result<std::vector<MappingPtr>>&)>;

/// One peer's regions, as they are mapped here. It does one thing at a time, on helper threads, so
/// an unmapping never races with a mapping.
class Importer : public std::enable_shared_from_this<Importer> {
 public:
  Importer(const MappingContext& context, std::shared_ptr<PeerContext> peer)
      : context_(context), runtime_(context.runtime), peer_(std::move(peer)) {}

  /// Gives a mapping for each request, or the first error. It may do so before it returns.
  void map(const std::vector<MapRequest>& requests, Mapped mapped);
  Result<MappingPtr> find(std::uint64_t source, MemoryKind destination) const;

  void on(const control::MapRegions& request);
  void on(const control::Shares& answer);
  void on(const control::Unmap& recall);

  /// Unmaps everything, and maps nothing more.
  void close(const Error& why);
  bool is_idle() const { return mappings_.empty() && steps_.empty() && !busy_; }

 private:
  struct Batch;
  struct Attempt;
  /// A step with no batch unmaps `request.remote`, or everything if that is 0.
  struct Step {
    MapRequest request;
    std::shared_ptr<Batch> batch{};
  };

  void proceed();
  void start(const Step& step);
  void ask();
  void send_request();
  /// Runs `work` on a helper thread. Unless that ends the attempt, `next` follows.
  void offload(std::function<Status()> work, void (Importer::*next)());
  void finish(const Result<MappingPtr>& result);
  void unmap(std::uint64_t source);

  const MappingContext& context_;
  Runtime& runtime_;
  const std::shared_ptr<PeerContext> peer_;
  std::optional<Error> closed_;
  /// By source, and the kind of the destination.
  std::map<std::pair<std::uint64_t, MemoryKind>, MappingPtr> mappings_;
  std::list<Step> steps_;
  /// A step is under way, and has left `steps_`.
  bool busy_ = false;
  std::shared_ptr<Attempt> attempt_;
  bool awaits_shares_ = false;
};

}  // namespace railio::detail
