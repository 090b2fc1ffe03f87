#include "protocol.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

namespace railio::bench {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Workload, name, read, gpu, regions, pages, rows,
                                                row_bytes, remote_row_stride, transfers, spread,
                                                seed)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Order, verb, number, workload)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Reply, error, wrong_byte, engine_memory)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Stream, message_bytes, messages, batch, ping_pong,
                                                poll)

std::string encode(const Stream& stream) { return nlohmann::json(stream).dump(); }
std::string encode(const Order& order) { return nlohmann::json(order).dump(); }

std::string encode(const Reply& reply) {
  return nlohmann::json(reply).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

Order decode_order(ByteView bytes) { return nlohmann::json::parse(as_text(bytes)).get<Order>(); }
Reply decode_reply(ByteView bytes) { return nlohmann::json::parse(as_text(bytes)).get<Reply>(); }
Stream decode_stream(ByteView bytes) { return nlohmann::json::parse(as_text(bytes)).get<Stream>(); }

std::string pool_prefix(std::uint64_t initiator) {
  return fmt::format("bench1.{:x}.pool.", initiator);
}

std::string reply_name(std::uint64_t initiator, std::uint64_t order) {
  return fmt::format("bench1.{:x}.reply.{}", initiator, order);
}

}  // namespace railio::bench
