#include "backends/rdma/port.h"

#include <algorithm>
#include <array>

#include "backends/rdma/errors.h"

namespace railio::rdma {

namespace {

Result<ibv_port_attr> query_port(const Device* device, std::uint8_t number) {
  ibv_port_attr found{};
  if (const int code = device->verbs().query_port(device->context(), number, &found); code != 0)
    return fail(device->is_removed() ? removed_error() : call_error("ibv_query_port", code));
  return found;
}

}  // namespace

Result<ibv_port_attr> Port::attributes() const {
  auto found = query_port(device.get(), number);
  if (!found || found->state == IBV_PORT_ACTIVE) return found;
  return fail(ErrorCode::device, "port {} is not active; check its cable, and {}", number,
              found->link_layer == IBV_LINK_LAYER_ETHERNET ? "that its network interface is up"
                                                           : "that a subnet manager runs");
}

Result<std::vector<Gid>> Port::gid_table(const ibv_port_attr& attributes) const {
  // The kernel is told the buffer's length in 16 bits.
  constexpr int max_entries = 0xffff / sizeof(ibv_gid_entry);
  std::vector<ibv_gid_entry> entries(static_cast<std::size_t>(
      std::clamp(attributes.gid_tbl_len * device->attributes().phys_port_cnt, 1, max_entries)));
  const ssize_t count =
      device->verbs().query_gid_table(device->context(), entries.data(), entries.size());
  if (count < 0) return fail(call_error("ibv_query_gid_table", static_cast<int>(count)));
  entries.resize(static_cast<std::size_t>(count));
  const bool roce = attributes.link_layer == IBV_LINK_LAYER_ETHERNET;
  const auto interfaces = roce ? device->verbs().net_interfaces() : std::vector<NetInterface>();

  std::vector<Gid> table;
  for (const ibv_gid_entry& entry : entries) {
    // An address handle has eight bits for the index.
    if (entry.port_num != number || entry.gid_index > 255 ||
        entry.gid_type > IBV_GID_TYPE_ROCE_V2) {
      continue;
    }
    Gid& gid = table.emplace_back(Gid{{std::to_array(entry.gid.raw), roce ? 0U : 64U},
                                      static_cast<ibv_gid_type>(entry.gid_type),
                                      static_cast<std::uint8_t>(entry.gid_index)});
    const auto interface = std::ranges::find(interfaces, entry.ndev_ifindex, &NetInterface::index);
    const std::vector<Subnet> own =
        interface != interfaces.end() ? interface->addresses : std::vector<Subnet>();
    const auto address = std::ranges::find(own, gid.subnet.address, &Subnet::address);
    if (address != own.end()) gid.subnet = *address;
    // A link-local GID comes from the MAC, whatever addresses the interface has.
    gid.foreign = roce && (own.empty() || (address == own.end() && !gid.is_link_local()));
    if (roce && !gid.foreign) {
      gid.interface = interface->name;
      gid.bond_members = interface->bond_members;
    }
    // A container sees only its own interface, and the device's name is all that tells of a bond.
    if (gid.bond_members == 0 && name.find("bond") != std::string::npos) gid.bond_members = 2;
  }
  return table;
}

Result<std::vector<Gid>> Port::gids() const {
  return query_port(device.get(), number)
      .and_then([this](const ibv_port_attr& found) { return gid_table(found); })
      .and_then([this](const auto& table) { return rules.select(name, table); });
}

Result<PortState> Port::state() const {
  RAILIO_TRY_GET(now, attributes());
  return gids().map([&](std::vector<Gid> usable) { return PortState{now, std::move(usable)}; });
}

double Port::bytes_per_second(const Gid& gid) const {
  // A RoCE port's speed is the kernel's guess in InfiniBand's terms, and often too low.
  Verbs& verbs = device->verbs();
  const double exact = gid.interface.empty() ? 0 : verbs.interface_speed(gid.interface);
  if (exact > 0) return exact;
  return verbs.kernel_port(device->name(), number).bytes_per_second *
         std::max(gid.bond_members, 1U);
}

}  // namespace railio::rdma
