#include "engine/api/core.h"

namespace railio::detail {
namespace {

RailStats totals_of(const Transport& transport, const Rail& rail) {
  const RailCounters& c = rail.counters;
  RailStats stats;
  stats.backend = transport.name;
  stats.name = rail.info.name;
  stats.bytes = c.bytes;
  stats.chunks = c.chunks;
  stats.work_requests = c.work_requests;
  stats.doorbells = c.doorbells;
  stats.completions = c.completions;
  stats.errors = c.errors;
  stats.flushed = c.flushed;
  stats.stalls = c.stalls;
  stats.served_bytes = rail.served.bytes;
  stats.served_transfers = rail.served.transfers;
  if (*rail.is_down) stats.state = "down";
  for (const auto& [path, totals] : *rail.paths) stats.paths.emplace_back(totals).path = path;
  return stats;
}

/// Where each port is in Stats::rails.
using Positions = std::map<const RailTotals*, std::size_t>;

const char* state_by_lanes(const RailStats& rail) {
  if (rail.failed_lanes == 0) return rail.lanes + rail.inbound_lanes == 0 ? "idle" : "working";
  return rail.lanes == 0 ? "failed" : "degraded";
}

/// Adds its lanes to their rails' figures too.
PeerStats stats_of(const OutboundPeer& peer, std::span<RailStats> rails,
                   const Positions& positions) {
  PeerStats stats{peer.introduction().name, peer.id(), true, peer.link_state()};
  stats.transfers = peer.transfers->operations.size() - peer.transfers->abandoned.size();
  for (const LanePtr& lane : peer.router->lanes.all()) {
    RailStats& rail = rails[positions.at(lane->rail().totals.get())];
    rail.chunks_in_flight += lane->queue().chunks_in_flight();
    if (lane->is_ready()) {
      ++rail.lanes;
      ++stats.lanes;
    } else if (lane->has_failed() && !lane->is_ruled_out() && !lane->is_replaced()) {
      ++rail.failed_lanes;
      ++stats.failed_lanes;
    }
  }
  return stats;
}

}  // namespace

Stats Core::snapshot() const {
  Stats stats = *counters;
  stats.regions = regions.size();
  stats.registered_bytes = regions.bytes();
  stats.peers = inbound_->all().size();
  stats.leases = leases->size();
  stats.unread_events = events->unread();
  files.add_to(stats);
  for (const DataPath* path : paths_.all) path->add_to(stats);

  Positions positions;
  for (const Transport& transport : transports_) {
    if (transport.backend) stats.undestroyed += transport.backend->undestroyed();
    for (const RailId id : transport.rails.current(transport.rails.size())) {
      positions[transport.rails[id].totals.get()] = stats.rails.size();
      stats.rails.push_back(totals_of(transport, transport.rails[id]));
    }
  }
  for (const auto& [id, peer] : peers->all()) {
    if (peer->ended()) continue;
    ++stats.peers;
    stats.claims += peer->transfers->claims.size();
    stats.peer_states.push_back(stats_of(*peer, stats.rails, positions));
  }
  for (const auto& [id, peer] : inbound_->all()) {
    if (peer->ended()) continue;
    stats.peer_states.push_back({peer->introduction().name, id, false, peer->link_state(),
                                 peer->lanes().size(), 0, 0, peer->served().bytes,
                                 peer->served().transfers});
    peer->lanes().for_each([&](const Transport& transport, RailId rail) {
      ++stats.rails[positions.at(transport.rails[rail].totals.get())].inbound_lanes;
    });
  }
  for (RailStats& rail : stats.rails) {
    if (rail.state.empty()) rail.state = state_by_lanes(rail);
  }
  return stats;
}

}  // namespace railio::detail
