#pragma once

#include <cstdint>
#include <string>

#include "benchmark/stream.h"
#include "benchmark/workload.h"
#include "railio/types.h"

/// How the initiator directs the target. An order is a notification, and its reply is the `info` of
/// a region that the target then registers, so the target never has to connect back.
namespace railio::bench {

struct Order {
  /// For a run: "prepare", and "check" after each round. For ping-pong, also "connect" to an
  /// endpoint, and "pong" before each round. "describe" asks for the node, and "start" for another
  /// target with some settings. "finish" drops all that the others made.
  std::string verb{};
  std::uint64_t number = 0;
  Workload workload{};
  std::string endpoint{};
  std::vector<std::string> settings{};
};

struct Node {
  /// Those that its engine uses.
  std::vector<std::string> nics;
  std::size_t gpus = 0;
};

struct Reply {
  /// These are empty if all is well.
  std::string error{};
  std::string wrong_byte{};
  std::uint64_t engine_memory = 0;
  /// Since its last reply.
  double cpu_seconds = 0;
  Node node{};
  std::string endpoint{};
};

Node describe_node(const IOEngine& engine);

std::string encode(const Order& order);
std::string encode(const Reply& reply);
/// The first message on a stream's channel.
std::string encode(const Stream& stream);
/// These throw at anything else.
Order decode_order(ByteView bytes);
Reply decode_reply(ByteView bytes);
Stream decode_stream(ByteView bytes);

/// Of the initiator's regions that a ping-pong returns to.
inline constexpr const char* return_prefix = "bench1.return.";
std::string pool_prefix(std::uint64_t initiator);
std::string reply_name(std::uint64_t initiator, std::uint64_t order);

}  // namespace railio::bench
