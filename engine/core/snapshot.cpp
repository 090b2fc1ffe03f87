#include "engine/core/snapshot.h"

#include "engine/core/client.h"
#include "engine/core/core.h"
#include "engine/core/leases.h"
#include "engine/core/notification_manager.h"
#include "engine/core/outbound_lane.h"
#include "engine/core/peer_state.h"
#include "engine/core/peers.h"
#include "engine/core/regions.h"
#include "engine/core/server.h"
#include "engine/core/slot_store.h"

namespace railio::detail {
namespace {

RailStats totals_of(const BackendSlot& slot, std::size_t number) {
  const RailCounters& c = slot.counters[number];
  RailStats rail;
  rail.backend = slot.name;
  rail.name = slot.rails[number].name;
  rail.bytes = c.bytes;
  rail.chunks = c.chunks;
  rail.work_requests = c.work_requests;
  rail.doorbells = c.doorbells;
  rail.completions = c.completions;
  rail.errors = c.errors;
  rail.flushed = c.flushed;
  rail.stalls = c.stalls;
  if (slot.is_down[number]) rail.state = "down";
  for (const PathStats& path : slot.paths[number]) {
    if (path.bytes > 0) rail.paths.push_back(path);
  }
  return rail;
}

const char* state_by_lanes(const RailStats& rail) {
  if (rail.failed_lanes == 0) return rail.lanes == 0 ? "idle" : "working";
  return rail.lanes == 0 ? "failed" : "degraded";
}

PeerStats survey(PeerState& peer, std::span<RailStats> rails,
                 std::span<const std::size_t> first_rails) {
  PeerStats stats{peer.introduction().name, peer.id(), true, peer.link().state()};
  stats.transfers = peer.transfers.size() - peer.abandoned.size();
  for (const LanePtr& lane : peer.lanes()) {
    RailStats& rail = rails[first_rails[lane->backend()] + lane->route().rail];
    rail.chunks_in_flight += lane->chunks_in_flight();
    if (lane->is_ready()) {
      ++rail.lanes;
      ++stats.lanes;
    } else if (lane->has_failed() && !lane->is_ruled_out()) {
      ++rail.failed_lanes;
      ++stats.failed_lanes;
    }
  }
  return stats;
}

}  // namespace

Stats take_snapshot(const Core& core) {
  Stats stats = core.counters;
  stats.regions = core.regions->size();
  stats.peers = core.peers->size() + core.server->size();
  stats.leases = core.leases->size();
  stats.slots = core.slots->in_use();
  stats.unread_events = core.notifications->unread();
  std::vector<std::size_t> first_rails;
  for (const BackendSlot& slot : core.backends) {
    if (slot.backend) stats.undestroyed += slot.backend->undestroyed();
    first_rails.push_back(stats.rails.size());
    for (std::size_t rail = 0; rail < slot.rails.size(); ++rail) {
      stats.rails.push_back(totals_of(slot, rail));
    }
  }
  for (const auto& [id, peer] : core.peers->alive()) {
    stats.claims += peer->claims.size();
    stats.peer_states.push_back(survey(*peer, stats.rails, first_rails));
  }
  for (const auto& [id, client] : core.server->clients()) {
    if (!client->connected()) continue;
    const control::Introduction& party = client->introduction();
    stats.peer_states.push_back(
        {party.name, party.incarnation, false, client->link().state(), client->lane_count()});
  }
  for (RailStats& rail : stats.rails) {
    if (rail.state.empty()) rail.state = state_by_lanes(rail);
  }
  return stats;
}

}  // namespace railio::detail
