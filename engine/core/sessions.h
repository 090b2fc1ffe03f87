#pragma once

#include <memory>
#include <vector>

#include "engine/core/session_state.h"
#include "engine/runtime/monitor.h"

namespace railio::detail {

class Core;
using SessionPtr = std::shared_ptr<SessionState>;

/// Makes sessions, chooses their backends, and ends them. Guarded by the engine's lock.
class Sessions {
 public:
  explicit Sessions(Core& core) : core_(core) {}

  /// Starts the set-up. The pairs are not empty, and all of one peer. Nothing holds the session
  /// yet.
  Result<SessionPtr> open(std::vector<SessionState::Pair> pairs);
  Result<SessionPtr> cached(std::vector<SessionState::Pair> pairs);

  /// While anything holds a session, it holds its regions.
  static void hold(SessionState& session);
  void release(SessionState& session);

  /// Ends the sessions and stops their transfers. The condition holds once those are final.
  Condition end_all(const SessionList& sessions, const Error& why);

 private:
  /// A choice in the making.
  struct Choice {
    std::size_t backend = 0;
    /// Why earlier backends do not serve.
    std::vector<std::string> passed_over{};
    /// One of them should have: the node has its hardware.
    bool falls_back = false;
    ErrorCode last_code = ErrorCode::unsupported;
  };

  void choose(const SessionPtr& session, Choice choice);
  Status open_lanes(SessionState& session, std::size_t backend);
  void conclude(const SessionPtr& session, Choice choice);
  void pass_over(Choice& choice, const Error& why) const;
  void end(const SessionPtr& session, const Error& why);

  Core& core_;
};

}  // namespace railio::detail
