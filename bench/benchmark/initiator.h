#pragma once

#include <functional>
#include <string>
#include <vector>

#include "benchmark/workload.h"
#include "railio/railio.h"

namespace railio::bench {

struct Schedule {
  /// Measured rounds, after those of the warm-up. The bytes of all are checked.
  std::uint64_t rounds = 5;
  std::uint64_t warmup = 1;
  /// Transfers that each thread has in flight.
  std::uint64_t depth = 4;
  std::uint64_t threads = 1;
  bool show_progress = true;
  /// If given, it is called before and after the timed part of each round.
  std::function<void()> barrier{};

  std::string name_of(std::uint64_t round) const;
};

struct Measurement {
  Options options;
  std::string backend;
  /// The one that moved the most bytes.
  Path path = Path::packed;
  std::string explanation;
  std::vector<double> round_seconds;
  /// From each transfer's call until it was seen to be final. For ping-pong, half of each round
  /// trip.
  std::vector<double> transfer_seconds;
  /// The session's rails, over the measured rounds.
  std::vector<RailStats> rails;
  /// Peak resident memory of each process, less its pool and what it had before its engine.
  std::uint64_t initiator_memory = 0;
  std::uint64_t target_memory = 0;
  /// CPU seconds of each process, over the measured rounds.
  double initiator_cpu = 0;
  double target_cpu = 0;
};

/// One backend's rails, with what they moved between the two snapshots.
std::vector<RailStats> rails_since(const Stats& before, const Stats& after,
                                   const std::string& backend);

/// Throws Failure at an error or a wrong byte.
Measurement measure(const Options& options, const std::string& endpoint, const Workload& workload,
                    const Schedule& schedule);

}  // namespace railio::bench
