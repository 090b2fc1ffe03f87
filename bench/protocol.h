#pragma once

#include <cstdint>
#include <string>

#include "railio/types.h"
#include "stream.h"
#include "workload.h"

/// How the initiator directs the target. An order is a notification, and its reply is the `info` of
/// a region that the target then registers, so the target never has to connect back.
namespace railio::bench {

struct Order {
  /// "prepare", "check" or "finish".
  std::string verb;
  std::uint64_t number = 0;
  Workload workload;
};

struct Reply {
  /// These are empty if all is well.
  std::string error;
  std::string wrong_byte;
  std::uint64_t engine_memory = 0;
};

std::string encode(const Order& order);
std::string encode(const Reply& reply);
/// The first message on a stream's channel.
std::string encode(const Stream& stream);
/// These throw at anything else.
Order decode_order(ByteView bytes);
Reply decode_reply(ByteView bytes);
Stream decode_stream(ByteView bytes);

std::string pool_prefix(std::uint64_t initiator);
std::string reply_name(std::uint64_t initiator, std::uint64_t order);

}  // namespace railio::bench
