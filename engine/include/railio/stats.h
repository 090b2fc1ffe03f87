#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "railio/backend.h"
#include "railio/error.h"
#include "railio/types.h"

namespace railio {

/// Times, in buckets that double from 1 us to about 34 s, and one more for longer ones.
struct Histogram {
  static constexpr std::size_t bounded_buckets = 26;
  /// Bucket `i` has the times up to this that are in no earlier one.
  static constexpr Seconds bound(std::size_t i) {
    return std::chrono::microseconds(std::uint64_t{1} << i);
  }

  std::array<std::uint64_t, bounded_buckets + 1> counts{};
  Seconds sum{};
};

/// What a rail has moved on one path. A transfer that succeeds is counted once, where its last
/// chunk ended.
struct PathStats {
  Path path = Path::direct;
  std::uint64_t bytes = 0;
  std::uint64_t transfers = 0;
  /// Of their TransferTimes.
  Histogram queued{};
  Histogram moving{};
};

/// One rail's share of the transfers that this engine started, and of what its channels sent
/// through a NIC or a socket.
struct RailStats {
  std::string backend;
  std::string name;
  /// Payload that was written or read with success.
  std::uint64_t bytes = 0;
  std::uint64_t chunks = 0;
  /// On the direct path. Markers count as work requests, and their answers as completions.
  std::uint64_t work_requests = 0;
  std::uint64_t doorbells = 0;
  std::uint64_t completions = 0;
  /// Lanes that failed, and the work requests that went down behind those root causes.
  std::uint64_t errors = 0;
  std::uint64_t flushed = 0;
  /// Of those lanes, the ones that were closed for making no progress.
  std::uint64_t stalls = 0;

  /// What peers have written or read through it. A transfer counts where its last byte went.
  std::uint64_t served_bytes = 0;
  std::uint64_t served_transfers = 0;

  /// Present counts: of the lanes that peers have opened, and then of this engine's own.
  std::uint64_t inbound_lanes = 0;
  std::uint64_t lanes = 0;
  std::uint64_t failed_lanes = 0;
  std::uint64_t chunks_in_flight = 0;
  /// "down" if its port is. Otherwise by its lanes: "idle", "working", "degraded" or "failed".
  std::string state;
  /// Those that have moved anything.
  std::vector<PathStats> paths;

  /// The part of `bytes` that transfers moved on a path.
  std::uint64_t bytes_on(Path path) const {
    std::uint64_t sum = 0;
    for (const PathStats& each : paths) sum += each.path == path ? each.bytes : 0;
    return sum;
  }
};

/// One control connection. Two engines that have each connected to the other have two.
struct PeerStats {
  std::string name;
  std::uint64_t id = 0;
  /// Whether this engine connected to it, and so may start transfers.
  bool outbound = false;
  /// "connected"; "silent" once it has missed a heartbeat; or "reconnecting".
  std::string state;
  std::uint64_t lanes = 0;
  std::uint64_t failed_lanes = 0;
  std::uint64_t transfers = 0;
  /// What it has written or read here, over this connection.
  std::uint64_t served_bytes = 0;
  std::uint64_t served_transfers = 0;
};

/// Totals since the engine started, but for those after `rails`, which are the present counts.
struct Stats {
  std::uint64_t transfers_submitted = 0;
  std::uint64_t transfers_succeeded = 0;
  std::uint64_t transfers_failed = 0;
  std::uint64_t sessions = 0;
  std::uint64_t fallbacks = 0;
  std::uint64_t notifications_received = 0;
  std::uint64_t notifications_refused = 0;
  std::uint64_t connections_refused = 0;
  std::uint64_t chunks_retried = 0;
  /// Control connections that were made anew, in either direction.
  std::uint64_t reconnections = 0;
  std::uint64_t leases_succeeded = 0;
  std::uint64_t leases_failed = 0;
  /// Times that a channel went on over a new lane.
  std::uint64_t channel_moves = 0;
  /// Channels that ended while something that was sent may not have arrived.
  std::uint64_t channels_cut_short = 0;
  /// Lanes that broke with chunks in flight, which were then dealt out again.
  std::uint64_t failovers = 0;
  std::uint64_t peers_lost = 0;
  /// Reads and writes of this engine's files, the bytes of those that needed a copy because they
  /// were not aligned, and syncs.
  std::uint64_t file_requests = 0;
  std::uint64_t file_bounced_bytes = 0;
  std::uint64_t file_syncs = 0;
  /// Transfers that failed, or were refused at the call.
  std::map<ErrorCode, std::uint64_t> errors;
  std::vector<RailStats> rails;

  std::vector<PeerStats> peer_states;
  /// Transfers that are not final: those of which nothing has left yet, and the others.
  std::uint64_t transfers_queued = 0;
  std::uint64_t transfers_moving = 0;
  std::uint64_t unread_events = 0;
  std::uint64_t regions = 0;
  std::uint64_t registered_bytes = 0;
  std::uint64_t peers = 0;
  std::uint64_t lanes = 0;
  std::uint64_t channels = 0;
  /// Those that this engine has given, and those of peers that it has in use.
  std::uint64_t leases = 0;
  std::uint64_t claims = 0;
  /// Slots that hold a frame, or are lent for one, and peers' regions that are mapped here.
  std::uint64_t slots = 0;
  std::uint64_t mappings = 0;
  /// Objects that a driver has refused to destroy. They touch no memory.
  std::uint64_t undestroyed = 0;
};

/// One number of Stats or of one of its parts, for code that reports them all.
template <class Of>
struct Figure {
  const char* name;
  std::uint64_t Of::*member;
  const char* meaning;
  /// Otherwise it is a present count.
  bool is_total = true;
};

inline constexpr auto engine_figures = std::to_array<Figure<Stats>>({
    {"transfers_submitted", &Stats::transfers_submitted, "Transfers that were accepted"},
    {"transfers_succeeded", &Stats::transfers_succeeded, "Transfers that succeeded"},
    {"transfers_failed", &Stats::transfers_failed, "Transfers that failed"},
    {"sessions", &Stats::sessions, "Sessions that were made"},
    {"fallbacks", &Stats::fallbacks, "Falls to a slower way"},
    {"notifications_received", &Stats::notifications_received, "Notifications taken in"},
    {"notifications_refused", &Stats::notifications_refused, "Notifications refused"},
    {"connections_refused", &Stats::connections_refused, "Connections refused"},
    {"chunks_retried", &Stats::chunks_retried, "Chunks that were sent again"},
    {"reconnections", &Stats::reconnections, "Control connections made anew"},
    {"leases_succeeded", &Stats::leases_succeeded, "Leases that ended well"},
    {"leases_failed", &Stats::leases_failed, "Leases that ended badly"},
    {"channel_moves", &Stats::channel_moves, "Moves of a channel to a new lane"},
    {"channels_cut_short", &Stats::channels_cut_short, "Channels that may have lost messages"},
    {"failovers", &Stats::failovers, "Broken lanes whose chunks were dealt out again"},
    {"peers_lost", &Stats::peers_lost, "Peers that were reported lost"},
    {"file_requests", &Stats::file_requests, "Reads and writes of files"},
    {"file_bounced_bytes", &Stats::file_bounced_bytes, "Direct I/O that went through a buffer"},
    {"file_syncs", &Stats::file_syncs, "Syncs of files"},
    {"transfers_queued", &Stats::transfers_queued, "Transfers that have not begun to move", false},
    {"transfers_moving", &Stats::transfers_moving, "Transfers that are moving", false},
    {"unread_events", &Stats::unread_events, "Events that wait for poll()", false},
    {"regions", &Stats::regions, "Open regions", false},
    {"registered_bytes", &Stats::registered_bytes, "Bytes of memory in open regions", false},
    {"peers", &Stats::peers, "Connected peers", false},
    {"lanes", &Stats::lanes, "Open lanes", false},
    {"channels", &Stats::channels, "Open channels", false},
    {"leases", &Stats::leases, "Leases that stand", false},
    {"claims", &Stats::claims, "Peers' leases in use", false},
    {"slots", &Stats::slots, "Slots in use", false},
    {"mappings", &Stats::mappings, "Peers' regions mapped here", false},
    {"undestroyed", &Stats::undestroyed, "Objects that a driver kept", false},
});

inline constexpr auto rail_figures = std::to_array<Figure<RailStats>>({
    {"bytes", &RailStats::bytes, "Payload moved"},
    {"chunks", &RailStats::chunks, "Chunks moved"},
    {"work_requests", &RailStats::work_requests, "Work requests posted"},
    {"doorbells", &RailStats::doorbells, "Doorbells rung"},
    {"completions", &RailStats::completions, "Completions reaped"},
    {"errors", &RailStats::errors, "Lanes that failed"},
    {"flushed", &RailStats::flushed, "Work requests lost behind a failure"},
    {"stalls", &RailStats::stalls, "Lanes closed for making no progress"},
    {"served_bytes", &RailStats::served_bytes, "Payload that peers moved"},
    {"served_transfers", &RailStats::served_transfers, "Peers' transfers, by their last byte"},
    {"inbound_lanes", &RailStats::inbound_lanes, "Lanes that peers have opened", false},
    {"lanes", &RailStats::lanes, "Lanes that are ready", false},
    {"failed_lanes", &RailStats::failed_lanes, "Lanes that have failed and are not back", false},
    {"chunks_in_flight", &RailStats::chunks_in_flight, "Chunks on its lanes", false},
});

inline constexpr auto path_figures = std::to_array<Figure<PathStats>>({
    {"bytes", &PathStats::bytes, "Payload moved"},
    {"transfers", &PathStats::transfers, "Transfers that succeeded, by their last chunk"},
});

inline constexpr auto peer_figures = std::to_array<Figure<PeerStats>>({
    {"lanes", &PeerStats::lanes, "Lanes that are ready", false},
    {"failed_lanes", &PeerStats::failed_lanes, "Lanes that have failed and are not back", false},
    {"transfers", &PeerStats::transfers, "Transfers that are not final", false},
    {"served_bytes", &PeerStats::served_bytes, "Payload that it moved here"},
    {"served_transfers", &PeerStats::served_transfers, "Its transfers that were served"},
});

}  // namespace railio
