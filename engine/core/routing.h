#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/routing/pairing.h"
#include "engine/runtime/timers.h"

namespace railio::detail {

struct BackendSlot;
class Core;
class OutboundLane;
class PeerState;
using LanePtr = std::shared_ptr<OutboundLane>;

/// What a session's memory needs of one backend.
struct Needs {
  /// Why the backend cannot serve it. With the code `not_found`, going on to the next is no
  /// fall-back.
  std::string refusal{};
  ErrorCode code = ErrorCode::unsupported;
  /// The backend's position in the peer's list.
  std::size_t offer = 0;
  /// Which rails have keys for all the regions, at each end.
  std::vector<bool> local_keys{};
  std::vector<bool> remote_keys{};
  std::vector<PairCosts> costs{};

  auto operator<=>(const Needs&) const = default;
};

/// The needs of memory that a backend cannot serve.
Needs refusal_of(const BackendSlot& slot, const Error& why);

/// The lanes that serve some sessions now: those of the best pairs of rails that have not failed,
/// on the first backend that has any. Sessions with one peer and equal needs share it. While it
/// lasts, it tries its failed lanes again, and goes back to them. Guarded by the engine's lock.
class Routing : public std::enable_shared_from_this<Routing> {
 public:
  struct Key {
    /// For each of the engine's backends.
    std::vector<Needs> needs;
    std::size_t turn = 0;

    auto operator<=>(const Key&) const = default;
  };

  /// Of the local rails in use, together. Each is 0 if it is not known.
  struct Speed {
    double bytes_per_second = 0;
    double requests_per_second = 0;
    /// Those that all its lanes execute at once.
    unsigned reads = 0;
  };

  Routing(Core& core, std::shared_ptr<PeerState> peer, Key key);

  /// For the end of a conversation. The next starts with survey().
  void forget_lanes();
  /// Finds the pairs of rails anew, after the addresses at either end have changed.
  void survey();
  /// For a new session: if nothing works, failures that are not recent count as untried.
  void refresh();
  /// After any of the peer's lanes has changed. Says whether the ready ones are others now.
  bool update();

  /// Those that can take work, with the pairs of rails in turn.
  const std::vector<OutboundLane*>& ready_lanes() const { return ready_; }
  /// The one in use, or the last that was.
  std::size_t backend() const { return backend_; }
  bool falls_back() const { return falls_back_; }
  /// Whether it has lanes, and has waited long enough for any that are still opening; or has only
  /// to wait for lanes that have worked before.
  bool is_set_up() const { return (set_up_ && !ready_.empty()) || outage_; }
  /// Set while every pair of rails on every backend has failed, and none has ever worked.
  const std::optional<Error>& dead_end() const { return dead_end_; }
  Speed speed() const { return speed_; }
  /// `path` is the backend's own unless given, and `remark` is about that.
  std::string explain(std::optional<Path> path = {}, std::string_view remark = {}) const;

 private:
  struct Way {
    Result<std::vector<RailPair>> candidates;
    /// What it would use if nothing had failed, and all that it has tried.
    std::vector<LanePtr> preferred;
    std::vector<LanePtr> known;
    /// Since when no preferred lane has been sound.
    TimePoint troubled_since = never;
  };

  Result<std::vector<RailPair>> candidates_for(std::size_t backend) const;
  PairingQuery query_for(std::size_t backend) const;
  std::vector<LanePtr> lanes_of(std::size_t backend, const std::vector<RailPair>& pairs);
  /// The lanes to use or to wait for, or why to go on to the next backend.
  Result<std::vector<LanePtr>> choose(std::size_t backend, TimePoint now);
  void retry_failed(const Way& way, bool any_ready);
  void use(std::size_t backend, const std::vector<LanePtr>& lanes, bool falls_back, TimePoint now);
  void look_again_at(TimePoint when) { due_ = std::min(due_, when); }

  Core& core_;
  const std::shared_ptr<PeerState> peer_;
  const Key key_;
  const TimePoint made_;
  std::vector<Way> ways_;

  std::size_t backend_ = 0;
  std::vector<OutboundLane*> ready_;
  Speed speed_;
  std::vector<std::string> passed_over_;
  std::optional<Error> dead_end_;
  bool falls_back_ = false;
  bool set_up_ = false;
  bool outage_ = false;
  /// When set-up stops waiting for lanes that are still opening.
  TimePoint patience_ends_ = never;
  TimePoint due_ = never;
  Timers::Id timer_;
};

}  // namespace railio::detail
