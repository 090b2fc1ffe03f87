#pragma once

#include "engine/memory/region_table.h"
#include "engine/plan/planner.h"
#include "engine/routing/router.h"
#include "engine/transfer/operation.h"
#include "engine/transport/late_registrar.h"

namespace railio::detail {

class SessionTable;

/// Pairs of regions, with their paths and their routing. Its outcome is its set-up.
class SessionState final : public Outcome,
                           public RegionUser,
                           public std::enable_shared_from_this<SessionState> {
 public:
  /// `own` are this engine's regions: the local ones, and the others too if it is its own peer.
  SessionState(RegionTable& regions, std::vector<RegionPtr> own)
      : own_regions(std::move(own)), regions_(regions) {}

  /// Starts the set-up. The pairs are not empty, and all of the table's peer.
  Status start(SessionTable& table, std::vector<RegionPair> region_pairs);

  // Once it has started.
  const std::shared_ptr<TransferTable>& transfers() const { return transfers_; }
  PeerContext& peer() const { return transfers_->peer; }
  Router& router() const;
  const Routing& routing() const { return *routing_; }
  /// Why it takes no more transfers.
  const std::optional<Error>& ended() const { return *ended_; }
  /// The path of its largest pieces, on the best of its pairs.
  Path path() const;
  /// The routing's explanation, with the paths that it takes and why.
  std::string explain() const;

  /// Whether its paths on the present transport are set up. If not, this starts that.
  bool prepare_paths();
  bool has_keys() const;
  /// Discards the paths' set-up, for a new conversation.
  void reset_paths();
  /// Has it choose among rails anew, and keeps it on its lanes until the new ones are ready.
  void route_soon();
  /// The rule of the best path for the job, and the rule for pairs which that path leaves out.
  std::array<ChunkRule, 2> rules_for(const Job& job) const;
  const PathBinding& lane_binding() const { return *bindings().front(); }

  /// While the caller's handle or any operation holds it, it holds its regions.
  void hold();
  void release();
  void add(const OperationPtr& operation);
  void remove(std::uint64_t operation);
  /// Stops its operations too.
  void end(const Error& why);
  void release_region(std::uint64_t region, const Error& why, Task released) override;
  void keys_changed(std::uint64_t /*region*/) override { route_soon(); }

  const std::vector<RegionPtr> own_regions;
  // Fixed once it has started.
  std::vector<RegionPair> pairs;
  std::vector<PairBounds> bounds;
  /// Of all its pairs, so that most transfers need not look at each, whose memory is seldom cached.
  bool may_write_all = true;
  bool may_read_all = true;
  bool any_needs_lease = false;
  bool has_files = false;
  /// Routing::Key::disks, by its first pair that has a file.
  std::uint16_t disks = 0;
  /// A bit for the number of each GPU that holds some of `own_regions`.
  std::uint64_t local_gpus = 0;

 private:
  using Bindings = std::vector<std::unique_ptr<PathBinding>>;

  /// What it has on one transport.
  struct OnTransport {
    /// In the order of the transport's paths. Empty until it can serve the session, and then fixed.
    Bindings bindings;
    std::size_t offer = 0;
    /// At each end: the rails that have all its keys, and those that it has asked for.
    BothSides<RailSet> keyed{};
    BothSides<RailSet> asked{};
  };

  const OnTransport& in_use() const { return on_transport_[routing_->transport().index]; }
  const Bindings& bindings() const { return in_use().bindings; }
  RouteConstraints constrain(const Transport& transport);
  Available<> bind(const Transport& transport);
  void route();
  void ask_for_keys();
  void routed();
  void path_prepared(const Result<bool>& fell_back);
  void become_ready();

  RegionTable& regions_;
  /// It keeps the peer alive, and with it `table_`.
  std::shared_ptr<TransferTable> transfers_;
  SessionTable* table_ = nullptr;
  std::vector<OnTransport> on_transport_;
  std::size_t turn_ = 0;
  std::shared_ptr<Routing> routing_;
  /// It takes over once it has settled.
  std::shared_ptr<Routing> next_routing_;
  bool is_route_due_ = false;
  bool is_routed_ = false;
  Guarded<std::optional<Error>> ended_;
  Guarded<std::size_t> holds_{0U};
  Guarded<std::map<std::uint64_t, OperationPtr>> operations_;
  /// Deferred once it has no operations.
  std::vector<Task> on_drained_;
};

using SessionPtr = std::shared_ptr<SessionState>;

/// One peer's sessions.
class SessionTable {
 public:
  SessionTable(RegionTable& regions, LateRegistrar& registrar, TransferTable& transfers,
               Router& router)
      : regions_(regions), registrar_(registrar), transfers_(transfers), router_(router) {}

  /// Starts one. Nothing holds it yet.
  Result<SessionPtr> open(std::vector<RegionPair> pairs);
  /// The same, but calls with equal pairs share one.
  Result<SessionPtr> cached(std::vector<RegionPair> pairs);
  std::vector<SessionPtr> all() const { return all_.alive(); }
  void clear_cache() { cache_.clear(); }

 private:
  friend SessionState;

  RegionTable& regions_;
  LateRegistrar& registrar_;
  TransferTable& transfers_;
  Router& router_;
  WeakList<SessionState> all_;
  /// By the ids of their regions.
  std::map<std::vector<std::uint64_t>, SessionPtr> cache_;
};

}  // namespace railio::detail
