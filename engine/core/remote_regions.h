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

  /// Fails the look-ups under way, and ends the sessions. The keys stay until clear().
  void end(const Error& error);
  void clear();

 private:
  struct Lookup {
    Found found;
    bool wants_one = false;
    Timers::Id timer;
  };

  RemotePtr cached(const control::FindRegions& request) const;
  Result<RemotePtr> learn(const control::RegionInfo& info);
  void answer(std::uint64_t request, Result<std::vector<RemotePtr>> result);

  Core& core_;
  PeerState& peer_;
  std::map<std::uint64_t, RemotePtr> by_id_;
  std::map<std::string, RemotePtr> by_name_;
  std::map<std::uint64_t, Lookup> lookups_;
  std::uint64_t last_request_ = 0;
};

}  // namespace railio::detail
