#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace railio::sim {

struct Verdict {
  /// Empty if every promise held.
  std::vector<std::string> problems;
  /// How often each thing happened that the runs are there to provoke.
  std::map<std::string, std::uint64_t> reached;
  /// Equal for equal seeds.
  std::uint64_t trace = 0;
};

/// A few engines on random NICs move random requests while things go wrong; then the faults stop,
/// and all has to come right. With `narrate`, it tells what it does, and the engines log.
Verdict run_scenario(std::uint64_t seed, bool narrate = false);
/// The same, with packing over RDMA through few slots.
Verdict run_packing_scenario(std::uint64_t seed, bool narrate = false);
/// The same, with some pools in files, on disks that are slow and fail.
Verdict run_file_scenario(std::uint64_t seed, bool narrate = false);
/// Applications that reuse pages and tokens, reconnect and retry, through pauses and partitions.
Verdict run_retry_scenario(std::uint64_t seed, bool narrate = false);
/// The same faults, under a channel on which both sides send all that they can, and under atomics.
Verdict run_channel_scenario(std::uint64_t seed, bool narrate = false);

}  // namespace railio::sim
