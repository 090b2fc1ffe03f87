#include "backends/rdma/device.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>

#include "backends/rdma/diagnosis.h"

namespace railio::rdma {
namespace {

/// Higher is likelier to cross a router.
int reach(const ibv_gid_entry& entry) {
  const auto& raw = entry.gid.raw;
  const bool ipv4 = entry.gid.global.subnet_prefix == 0 && raw[10] == 0xff && raw[11] == 0xff;
  const bool link_local =
      ipv4 ? raw[12] == 169 && raw[13] == 254 : raw[0] == 0xfe && raw[1] == 0x80;
  if (entry.gid_type == IBV_GID_TYPE_IB) return 0;
  return (entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? 4 : 0) + (link_local ? 0 : 2) + (ipv4 ? 1 : 0);
}

Result<ibv_gid_entry> choose_gid(const Port& port, std::optional<std::uint64_t> wanted) {
  const Device& device = *port.device;
  std::vector<ibv_gid_entry> table(
      static_cast<std::size_t>(std::max(port.attributes.gid_tbl_len, 1)) *
      device.attributes().phys_port_cnt);
  const ssize_t count =
      device.verbs().query_gid_table(device.context(), table.data(), table.size());
  if (count < 0) return fail(call_error("ibv_query_gid_table", static_cast<int>(count)));
  table.resize(static_cast<std::size_t>(count));
  // An address handle has eight bits for the index.
  std::erase_if(table, [&](const ibv_gid_entry& entry) {
    return entry.port_num != port.number || entry.gid_index > 255 ||
           (wanted && entry.gid_index != *wanted);
  });
  if (!table.empty()) return *std::ranges::max_element(table, {}, reach);
  if (wanted)
    return fail(ErrorCode::device, "it has no GID at index {} (option gid_index)", *wanted);
  return fail(ErrorCode::device, "it has no GID; give its network interface an address");
}

}  // namespace

Result<std::shared_ptr<Device>> Device::open(std::shared_ptr<Verbs> verbs, ibv_device& device,
                                             const BackendContext& backend) {
  if (device.transport_type == IBV_TRANSPORT_IWARP) {
    return fail(ErrorCode::unsupported, "it is iWARP, which connects only through rdma_cm");
  }
  if (device.transport_type != IBV_TRANSPORT_IB) {
    return fail(ErrorCode::unsupported, "it has no reliable connections (RC)");
  }
  std::shared_ptr<Device> self(new Device);
  Verbs& v = *verbs;
  self->name_ = device.name;
  self->verbs_ = std::move(verbs);
  self->context_ = {v.open_device(&device), {&v}};
  if (!self->context_) return fail(call_error("ibv_open_device", errno));
  if (const int code = v.query_device(self->context(), &self->attributes_); code != 0) {
    return fail(call_error("ibv_query_device", code));
  }
  self->pd_ = {v.alloc_pd(self->context()), {&v}};
  if (!self->pd_) return fail(call_error("ibv_alloc_pd", errno));
  for (unsigned worker = 0; worker < backend.workers; ++worker) {
    OwnedChannel channel(v.create_comp_channel(self->context()), {&v});
    if (!channel) return fail(call_error("ibv_create_comp_channel", errno));
    if (fcntl(channel->fd, F_SETFL, O_NONBLOCK) != 0) return fail(call_error("fcntl", errno));
    self->channels_.push_back(std::move(channel));
  }
  self->grants_ = {static_cast<std::uint32_t>(std::max(self->attributes_.max_qp_wr, 1)),
                   static_cast<std::uint32_t>(*backend.options.inline_bytes)};
  return self;
}

Device::Grants Device::grants() const {
  const std::lock_guard lock(mutex_);
  return grants_;
}

void Device::lower_grants(Grants grants) {
  const std::lock_guard lock(mutex_);
  grants_ = {std::min(grants_.depth, grants.depth),
             std::min(grants_.inline_bytes, grants.inline_bytes)};
}

Result<Port> Port::open(std::shared_ptr<Device> device, std::uint8_t number,
                        const Options& options) {
  Port port;
  port.number = number;
  port.name = device->name();
  if (device->attributes().phys_port_cnt > 1) port.name += fmt::format(":{}", number);
  if (const int code = device->verbs().query_port(device->context(), number, &port.attributes);
      code != 0) {
    return fail(call_error("ibv_query_port", code));
  }
  if (port.attributes.state != IBV_PORT_ACTIVE) {
    return fail(ErrorCode::device, "port {} is not active; check its link{}", number,
                port.is_roce() ? "" : " and the subnet manager");
  }
  port.device = std::move(device);
  const auto gid = choose_gid(port, *options.gid_index);
  RAILIO_TRY(gid);
  port.gid = *gid;
  return port;
}

}  // namespace railio::rdma
