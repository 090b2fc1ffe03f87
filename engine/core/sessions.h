#pragma once

#include <memory>
#include <vector>

#include "engine/core/session_state.h"
#include "engine/runtime/monitor.h"

namespace railio::detail {

class Core;
using SessionPtr = std::shared_ptr<SessionState>;

/// Makes sessions, and ends them. Guarded by the engine's lock.
class Sessions {
 public:
  explicit Sessions(Core& core) : core_(core) {}

  /// Starts the set-up. The pairs are not empty, and all of one peer. Nothing holds the session
  /// yet.
  Result<SessionPtr> open(std::vector<SessionState::Pair> pairs);
  Result<SessionPtr> cached(std::vector<SessionState::Pair> pairs);

  /// Between two sets of this engine's regions, of one length. It comes with one hold, and has
  /// nothing but its regions until it is set up.
  SessionPtr open_own(std::vector<std::shared_ptr<RegionState>> local,
                      const std::vector<std::shared_ptr<RegionState>>& other);
  /// Starts mapping its regions, the first time that it is on a backend that shares memory.
  void map_if_due(const SessionPtr& session);
  /// For a new session, and for one whose mappings went with its peer.
  void plan_mapping(SessionState& session) const;

  /// While anything holds a session, it holds its regions.
  static void hold(SessionState& session);
  void release(SessionState& session);

  void end(const SessionPtr& session, const Error& why);
  /// Ends the sessions and stops their transfers. The condition holds once those are final.
  Condition end_all(const SessionList& sessions, const Error& why);

 private:
  Status set_up(const SessionPtr& session, std::vector<SessionState::Pair> pairs);
  /// Once its routing is set up, and then once its regions are mapped too.
  void conclude(const SessionPtr& session);
  void start(const SessionPtr& session);
  void mapped(const SessionPtr& session);

  Core& core_;
};

}  // namespace railio::detail
