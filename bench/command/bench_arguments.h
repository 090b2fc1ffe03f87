#pragma once

#include <string>

#include "benchmark/stream.h"
#include "benchmark/sweep.h"
#include "command/commands.h"

namespace railio::bench {

/// The command line of railio bench.
struct BenchArguments {
  bool listen = false;
  bool until_input_ends = false;
  bool json = false;
  bool csv = false;
  bool quiet = false;
  bool latency = false;
  bool in_order = false;
  bool matrix = false;
  bool all = false;
  bool alone = false;
  std::string connect;
  std::string rendezvous;
  std::string op = "write";
  std::string memory = "host";
  std::string workload;
  Sweep sweep;
  std::uint64_t spread = Workload().spread;
  Schedule schedule;
  Stream stream;
  /// 0 if it is not given.
  std::uint64_t ring_bytes = 0;

  Settings both;
  Settings own;
  Settings target;

  void declare(CLI::App& bench);
  /// These throw Failure.
  bool has_no_target() const { return memory == "offload" || memory == "file"; }
  std::vector<Point> points() const;
  Stream stream_with_defaults() const;
};

}  // namespace railio::bench
