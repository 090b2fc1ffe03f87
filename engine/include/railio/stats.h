#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace railio {

/// One rail's share of the transfers that this engine started.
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
};

/// Totals since the engine started, but for the last three, which are the present counts.
struct Stats {
  std::uint64_t transfers_submitted = 0;
  std::uint64_t transfers_succeeded = 0;
  std::uint64_t transfers_failed = 0;
  std::uint64_t sessions = 0;
  std::uint64_t fallbacks = 0;
  std::uint64_t notifications_received = 0;
  std::uint64_t notifications_refused = 0;
  std::uint64_t connections_refused = 0;
  std::vector<RailStats> rails;

  std::uint64_t regions = 0;
  std::uint64_t peers = 0;
  std::uint64_t lanes = 0;
};

}  // namespace railio
