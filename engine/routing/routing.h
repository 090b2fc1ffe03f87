#pragma once

#include "engine/routing/lane_table.h"
#include "engine/routing/pairing.h"
#include "engine/transport/data_path.h"

namespace railio::detail {

/// What some memory asks of one transport.
struct RouteConstraints {
  /// Any rail will do.
  static RouteConstraints unconstrained(const PeerContext& peer, const Transport& transport);
  /// The transport cannot serve it.
  static RouteConstraints refusing(const Transport& transport, const Unavailable& why);

  /// Notes what each rail costs the memory at each end of a pair of regions.
  void add_costs(PairCosts pair);

  /// An Unavailable, in a form that can be compared.
  std::string refusal{};
  ErrorCode code = ErrorCode::unsupported;
  bool is_expected = false;

  /// The transport's position in the peer's list.
  std::size_t offer = 0;
  /// The rails that can reach all the memory, at each end.
  BothSides<RailSet> rails{};
  std::vector<PairCosts> costs{};

  auto operator<=>(const RouteConstraints&) const = default;
};

/// The lanes that serve some sessions now: those of the best pairs of rails that have not failed,
/// on the first transport that has any. Sessions with one peer and equal constraints share it.
/// While it lasts, it tries its failed lanes again, and goes back to them.
class Routing : public std::enable_shared_from_this<Routing> {
 public:
  struct Key {
    /// For each of the engine's transports.
    std::vector<RouteConstraints> constraints;
    std::size_t turn = 0;
    /// A lane answers in order, so each pair of a local and a remote disk has lanes of its own.
    /// This has a byte for the number of each, or 0.
    std::uint16_t disks = 0;
    auto operator<=>(const Key&) const = default;
  };

  Routing(std::shared_ptr<LaneTable> lanes, Key key);

  /// For the end of a conversation. The next starts with find_candidates().
  void forget_lanes();
  /// Finds the pairs of rails anew, after the addresses at either end have changed.
  void find_candidates();
  /// For a new session: if nothing works, failures that are not recent count as untried.
  void refresh();
  /// After any of the peer's lanes has changed. Says whether the ready ones are others now.
  bool update();
  /// Defers `task` once it is set up or at a dead end, unless the conversation ends first.
  void when_settled(Task task);

  /// The lanes that can take work, alternating between pairs of rails. A priority that has none of
  /// its own gets the others'.
  const std::vector<OutboundLane*>& ready_lanes(Priority priority = Priority::normal) const {
    return by_priority_[priority];
  }
  /// The transport in use, or the last that was.
  const Transport& transport() const { return *transport_; }
  bool falls_back() const { return falls_back_; }
  /// Whether it has lanes, and has waited long enough for any that are still opening; or has only
  /// to wait for lanes that have worked before.
  bool is_set_up() const { return (set_up_ && !ready_.empty()) || outage_; }
  /// Set while every pair of rails on every transport has failed, and none has ever worked.
  const std::optional<Error>& dead_end() const { return dead_end_; }
  /// Those of its ready lanes, at each end.
  const BothSides<RailSet>& used_rails() const { return used_rails_; }
  const RailSpeed& speed() const { return speed_; }
  /// `path` is that of the transport's lanes unless given, and `remark` is about that.
  std::string explain(std::optional<Path> path = {}, std::string_view remark = {}) const;

 private:
  /// What it has on one transport.
  struct Choice {
    Available<std::vector<RailPair>> candidates;
    /// What it would use if nothing had failed, and all that it has tried.
    std::vector<LanePtr> preferred;
    std::vector<LanePtr> known;
    /// Since when all preferred lanes have been failing.
    TimePoint failing_since = never;
  };

  Available<std::vector<RailPair>> candidates_for(const Transport& transport) const;
  PairingQuery query_for(const Transport& transport) const;
  std::vector<LanePtr> lanes_of(const Transport& transport, const std::vector<RailPair>& pairs);
  /// The lanes to use or to wait for, or why to go on to the next transport.
  Available<std::vector<LanePtr>> choose(const Transport& transport, TimePoint now);
  void retry_failed(const Choice& choice, bool any_ready);
  void use(const Transport& transport, const std::vector<LanePtr>& lanes, bool falls_back,
           TimePoint now);
  std::uint32_t first_index() const { return key_.disks * first_file_lane; }
  void update_again_at(TimePoint when) { due_ = std::min(due_, when); }
  void run_if_settled();

  const std::shared_ptr<LaneTable> lanes_;
  Runtime& runtime_ = lanes_->context.runtime;
  const Transports& transports_ = lanes_->context.transports;
  const PeerContext& peer_ = lanes_->peer;
  const Key key_;
  const TimePoint made_ = runtime_.now();
  std::vector<Choice> choices_;

  const Transport* transport_ = &transports_.front();
  bool has_had_lanes_ = false;
  std::vector<OutboundLane*> ready_;
  ByPriority<std::vector<OutboundLane*>> by_priority_;
  BothSides<RailSet> used_rails_{};
  RailSpeed speed_;
  std::vector<std::string> passed_over_;
  std::optional<Error> dead_end_;
  bool falls_back_ = false;
  bool set_up_ = false;
  bool outage_ = false;
  /// When set-up stops waiting for lanes that are still opening.
  TimePoint set_up_deadline_ = never;
  TimePoint due_ = never;
  TimerId timer_;
  std::vector<Task> on_settled_;
};

}  // namespace railio::detail
