#pragma once

#include <cstdint>
#include <string>

#include "benchmark/stream.h"
#include "benchmark/workload.h"
#include "railio/types.h"

/// How the initiator controls the target. A request is a notification, and its reply is the `info`
/// of a region that the target then registers, so the target never has to connect back.
namespace railio::bench {

struct Request {
  /// For a run: "prepare", and "check" after each round. For ping-pong, also "connect" to an
  /// endpoint, and "pong" before each round. "describe" asks for the node, and "start" for another
  /// target with some settings. "finish" frees the run's state.
  std::string verb{};
  std::uint64_t number = 0;
  Workload workload{};
  std::string endpoint{};
  std::vector<std::string> settings{};
};

struct Node {
  /// The NICs that the node's engine uses.
  std::vector<std::string> nics;
  std::size_t gpus = 0;
};

struct Reply {
  /// These are empty on success.
  std::string error{};
  std::string wrong_byte{};
  std::uint64_t engine_memory = 0;
  /// Since its last reply.
  double cpu_seconds = 0;
  Node node{};
  std::string endpoint{};
};

Node describe_node(const IOEngine& engine);

std::string encode(const Request& request);
std::string encode(const Reply& reply);
/// The first message on a stream's channel.
std::string encode(const Stream& stream);
/// These throw if the bytes are malformed.
Request decode_request(ByteView bytes);
Reply decode_reply(ByteView bytes);
Stream decode_stream(ByteView bytes);

/// Names the initiator's regions that the target writes to in a ping-pong.
inline constexpr const char* return_prefix = "bench1.return.";
std::string pool_prefix(std::uint64_t initiator);
std::string reply_name(std::uint64_t initiator, std::uint64_t request);

}  // namespace railio::bench
