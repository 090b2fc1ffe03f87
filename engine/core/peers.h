#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "control/address.h"
#include "engine/base/recent_set.h"
#include "engine/base/time.h"
#include "railio/error.h"
#include "railio/limits.h"

namespace railio::detail {

class Core;
class PeerState;
using PeerPtr = std::shared_ptr<PeerState>;

/// The peers that this engine has connected to, one for each incarnation, and the dials under way.
/// Guarded by the engine's lock.
class Peers {
 public:
  using Connected = std::function<void(Result<PeerPtr>)>;

  explicit Peers(Core& core) : core_(core) {}

  /// Calls `connected` exactly once, perhaps before it returns.
  void connect(control::Endpoint endpoint, Seconds timeout, Connected connected);

  /// A peer that has stopped being alive, and later, one that has ended.
  void retire(const PeerState& peer);
  void forget() { --ending_; }
  void close_all();
  void rails_changed();

  std::size_t size() const { return alive_.size(); }
  const std::map<std::uint64_t, PeerPtr>& alive() const { return alive_; }
  bool empty() const { return alive_.empty() && ending_ == 0; }

  /// The latest leases under which something of ours has failed, with their owners' ids. The owner
  /// may never have heard, if the connection was lost or the lease was not open yet, and a later
  /// notification must not make it look complete.
  RecentSet<std::pair<std::uint64_t, std::uint64_t>> failed_leases{limits::remembered_failures};

 private:
  class Dial;

  PeerPtr find(const control::Endpoint& endpoint) const;

  Core& core_;
  std::map<std::uint64_t, PeerPtr> alive_;
  std::size_t ending_ = 0;
  /// By endpoint, so that callers who ask for the same one share a connection.
  std::map<std::string, std::shared_ptr<Dial>> dials_;
};

}  // namespace railio::detail
