#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "control/messages.h"
#include "engine/core/session_state.h"
#include "engine/runtime/timers.h"

namespace railio::detail {

class Core;
using RemotePtr = std::shared_ptr<RemoteRegionState>;

/// What this engine knows of one peer's regions, keys included. The peer says when one closes, so
/// the cache never needs checking. Guarded by the engine's lock.
class RemoteRegions {
 public:
  using Found = std::function<void(Result<std::vector<RemotePtr>>)>;

  RemoteRegions(Core& core, PeerState& peer) : core_(core), peer_(peer) {}

  /// Calls `found` exactly once, perhaps before it returns. An id or a name gives one region.
  void find(control::FindRegions request, Found found);

  void on(const control::RegionList& list);
  void on(const control::RegionClosed& closed);

  /// Fails the look-ups under way, and the sessions that are not set up yet.
  void interrupt(const Error& error);
  /// Between conversations, a region is kept only for as long as a handle holds it.
  void set_aside();
  void restore(const std::vector<std::uint64_t>& closed);

  std::vector<RemotePtr> all() const;
  std::vector<std::shared_ptr<SessionState>> sessions() const;

 private:
  struct Lookup {
    Found found;
    bool wants_one = false;
    Timers::Id timer;
  };

  RemotePtr cached(const control::FindRegions& request) const;
  Result<RemotePtr> learn(const control::RegionInfo& info);
  void add(const RemotePtr& region);
  void answer(std::uint64_t request, Result<std::vector<RemotePtr>> result);

  Core& core_;
  PeerState& peer_;
  std::map<std::uint64_t, RemotePtr> by_id_;
  std::map<std::string, RemotePtr> by_name_;
  std::vector<std::weak_ptr<RemoteRegionState>> aside_;
  std::map<std::uint64_t, Lookup> lookups_;
  std::uint64_t last_request_ = 0;
};

}  // namespace railio::detail
