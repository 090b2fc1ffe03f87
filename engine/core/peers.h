#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "control/address.h"
#include "engine/base/recent_set.h"
#include "engine/base/time.h"
#include "engine/runtime/timers.h"
#include "railio/error.h"
#include "railio/limits.h"

namespace railio::detail {

class Core;
class PeerState;
using PeerPtr = std::shared_ptr<PeerState>;

/// The peers that this engine has connected to, one for each incarnation, and the dials under way.
/// A peer that is lost is dialled again for as long as a handle holds it. Guarded by the engine's
/// lock.
class Peers {
 public:
  using Connected = std::function<void(Result<PeerPtr>)>;

  explicit Peers(Core& core) : core_(core) {}

  /// Calls `connected` exactly once, perhaps before it returns.
  void connect(control::Endpoint endpoint, Seconds timeout, Connected connected);

  /// A peer that has stopped being alive, and later, one whose conversation is over.
  void retire(const PeerState& peer);
  void concluded(const PeerPtr& peer, bool may_return);
  /// Stops dialling it. False if it was not being dialled.
  bool forget_lost(std::uint64_t id);
  /// One whose conversation is not over, or null.
  PeerState* in_conversation(std::uint64_t id) const;
  void close_all();
  void rails_changed();

  std::size_t size() const { return alive_.size(); }
  const std::map<std::uint64_t, PeerPtr>& alive() const { return alive_; }
  bool empty() const { return alive_.empty() && ending_.empty(); }

  /// The latest leases under which something of ours has failed, with their owners' ids. The owner
  /// may never have heard, if the connection was lost or the lease was not open yet, and a later
  /// notification must not make it look complete.
  RecentSet<std::pair<std::uint64_t, std::uint64_t>> failed_leases{limits::remembered_failures};

 private:
  class Dial;

  struct Lost {
    std::weak_ptr<PeerState> peer;
    control::Endpoint endpoint;
    /// With these, it is remembered though it has been closed or dropped.
    bool has_unfenced_writes = false;
    TimePoint since;
    Timers::Id timer{};
    std::weak_ptr<Dial> dial{};
  };

  PeerPtr find(const control::Endpoint& endpoint) const;
  PeerPtr find_lost(std::uint64_t id) const;
  /// Whether a new conversation with it has to wait for another to begin or to end.
  bool is_busy(std::uint64_t id) const;
  void redial_later(std::uint64_t id);
  void redial(std::uint64_t id);
  /// For a lost one that is fenced, or is taken for dead.
  void give_up_on(std::uint64_t id);

  Core& core_;
  std::map<std::uint64_t, PeerPtr> alive_;
  std::map<std::uint64_t, PeerPtr> ending_;
  std::map<std::uint64_t, Lost> lost_;
  /// Those that have been sent Begin, and have not answered.
  std::set<std::uint64_t> beginning_;
  std::uint64_t last_conversation_ = 0;
  /// By endpoint, so that callers who ask for the same one share a connection.
  std::map<std::string, std::shared_ptr<Dial>> dials_;
};

}  // namespace railio::detail
