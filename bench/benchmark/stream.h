#pragma once

#include <string>
#include <vector>

#include "benchmark/initiator.h"
#include "railio/railio.h"

/// railio bench --op stream: messages through a channel.
namespace railio::bench {

inline constexpr std::string_view stream_listener = "bench1.stream";

struct Stream {
  std::uint64_t message_bytes = 64;
  /// In a round.
  std::uint64_t messages = 0;
  /// In each call. With 1, the calls for one message are used.
  std::uint64_t batch = 1;
  /// Each comes back before the next goes.
  bool ping_pong = false;
  /// Calls never wait, and are made again and again.
  bool poll = false;
};

struct StreamMeasurement {
  std::string backend;
  std::uint64_t ring_bytes = 0;
  std::vector<double> round_seconds;
  /// For ping-pong: half of each round trip.
  std::vector<double> one_way_seconds;
  std::vector<RailStats> rails;
};

/// These throw Failure at an error or a wrong byte. `ring_bytes` is 0 for the default.
StreamMeasurement measure_stream(const Options& options, const std::string& endpoint,
                                 const Stream& stream, std::uint64_t ring_bytes,
                                 const Schedule& schedule);
/// The target's side, until the channel ends.
void serve_stream(const Channel& channel);

}  // namespace railio::bench
