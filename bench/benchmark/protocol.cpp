#include "benchmark/protocol.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

namespace railio::bench {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Workload, name, read, gpu, regions, pages, rows,
                                                row_bytes, remote_row_stride, transfers, spread,
                                                seed, ping_pong, device, remote_device, allocated,
                                                in_files, in_order)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Request, verb, number, workload, endpoint, settings)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Node, nics, gpus)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Reply, error, wrong_byte, engine_memory,
                                                cpu_seconds, node, endpoint)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Stream, message_bytes, messages, batch, ping_pong,
                                                poll)

Node describe_node(const IOEngine& engine) {
  Node node;
  for (const RailStats& rail : engine.stats().rails) {
    if (rail.backend == "rdma") node.nics.push_back(rail.name);
  }
  const auto count =
      load_gpu_runtime().and_then([](const auto& gpu) { return gpu->device_count(); });
  node.gpus = static_cast<std::size_t>(count.value_or(0));
  return node;
}

std::string encode(const Stream& stream) { return nlohmann::json(stream).dump(); }
std::string encode(const Request& request) { return nlohmann::json(request).dump(); }

std::string encode(const Reply& reply) {
  return nlohmann::json(reply).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

Request decode_request(ByteView bytes) {
  return nlohmann::json::parse(as_text(bytes)).get<Request>();
}
Reply decode_reply(ByteView bytes) { return nlohmann::json::parse(as_text(bytes)).get<Reply>(); }
Stream decode_stream(ByteView bytes) { return nlohmann::json::parse(as_text(bytes)).get<Stream>(); }

std::string pool_prefix(std::uint64_t initiator) {
  return fmt::format("bench1.{:x}.pool.", initiator);
}

std::string reply_name(std::uint64_t initiator, std::uint64_t request) {
  return fmt::format("bench1.{:x}.reply.{}", initiator, request);
}

}  // namespace railio::bench
