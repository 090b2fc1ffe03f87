#include "engine/base/routing_table.h"

#include <linux/rtnetlink.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "railio/types.h"

namespace railio::detail {
namespace {

/// The kernel fills no datagram beyond this.
constexpr std::size_t netlink_datagram_bytes = 32 << 10;

template <class T>
T head_of(ByteView bytes) {
  T value{};
  std::ranges::copy(bytes.first(std::min(sizeof value, bytes.size())),
                    reinterpret_cast<std::byte*>(&value));
  return value;
}

/// Messages, attributes and hops each start with their length, and are padded to four bytes.
template <class Header, class Length, class Visit>
void for_each_record(ByteView bytes, Length Header::*length, Visit visit) {
  while (bytes.size() >= sizeof(Header)) {
    const auto header = head_of<Header>(bytes);
    const std::size_t size = header.*length;
    if (size < sizeof header || size > bytes.size()) return;
    visit(header, bytes.subspan(sizeof header, size - sizeof header));
    bytes = bytes.subspan(std::min<std::size_t>(NLMSG_ALIGN(size), bytes.size()));
  }
}

IpAddress ip_in(ByteView bytes) {
  if (bytes.size() != 4) return head_of<IpAddress>(bytes);
  IpAddress address = ipv4_start;
  std::memcpy(&address[12], bytes.data(), 4);
  return address;
}

void add_routes(ByteView message, std::vector<IpRoute>& routes) {
  const auto head = head_of<rtmsg>(message);
  const bool ipv4 = head.rtm_family == AF_INET;
  if (head.rtm_type != RTN_UNICAST || (!ipv4 && head.rtm_family != AF_INET6)) return;
  IpRoute route{{ipv4 ? ipv4_start : IpAddress(), head.rtm_dst_len + (ipv4 ? ipv4_offset : 0)}};
  route.is_default = head.rtm_dst_len == 0 && head.rtm_table == RT_TABLE_MAIN;
  std::vector<std::uint32_t> interfaces;
  const auto add_hop = [&](const rtnexthop& hop, ByteView) {
    interfaces.push_back(hop.rtnh_ifindex);
  };
  for_each_record(message.subspan(std::min(sizeof head, message.size())), &rtattr::rta_len,
                  [&](const rtattr& attribute, ByteView value) {
                    const unsigned type = attribute.rta_type;
                    if (type == RTA_DST) route.destination.address = ip_in(value);
                    if (type == RTA_PREFSRC) route.source = ip_in(value);
                    if (type == RTA_PRIORITY) route.metric = head_of<std::uint32_t>(value);
                    if (type == RTA_OIF) interfaces.push_back(head_of<std::uint32_t>(value));
                    if (type == RTA_MULTIPATH)
                      for_each_record(value, &rtnexthop::rtnh_len, add_hop);
                  });
  for (const std::uint32_t interface : interfaces) routes.emplace_back(route).interface = interface;
}

std::vector<std::uint32_t> interfaces_in(const nlmsghdr& header, ByteView message) {
  if (header.nlmsg_type == RTM_NEWLINK || header.nlmsg_type == RTM_DELLINK)
    return {static_cast<std::uint32_t>(head_of<ifinfomsg>(message).ifi_index)};
  std::vector<IpRoute> routes;
  add_routes(message, routes);
  std::vector<std::uint32_t> interfaces(routes.size());
  std::ranges::transform(routes, interfaces.begin(), &IpRoute::interface);
  return interfaces;
}

// The kernel answers within each call, so none has to wait.
UniqueFd open_netlink() {
  return UniqueFd(
      [] { return socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE); });
}

}  // namespace

std::vector<IpRoute> read_routes() {
  const struct {
    nlmsghdr header{NLMSG_LENGTH(sizeof(rtmsg)), RTM_GETROUTE, NLM_F_REQUEST | NLM_F_DUMP, 0, 0};
    rtmsg all{};
  } request;
  const UniqueFd netlink = open_netlink();
  std::vector<IpRoute> routes;
  if (send(netlink.get(), &request, sizeof request, 0) < 0) return routes;
  Bytes buffer(netlink_datagram_bytes);
  for (ssize_t size = 0; (size = recv(netlink.get(), buffer.data(), buffer.size(), 0)) > 0;) {
    for_each_record(ByteView(buffer).first(size), &nlmsghdr::nlmsg_len,
                    [&](const nlmsghdr& header, ByteView message) {
                      if (header.nlmsg_type == RTM_NEWROUTE) add_routes(message, routes);
                    });
  }
  std::ranges::stable_sort(routes, {}, &IpRoute::metric);
  return routes;
}

UniqueFd watch_network() {
  constexpr unsigned groups =
      RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR | RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_ROUTE;
  const sockaddr_nl address{AF_NETLINK, 0, 0, groups};
  UniqueFd netlink = open_netlink();
  if (bind(netlink.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
    return {};
  return netlink;
}

bool take_network_changes(int watch, std::span<const Interface> interfaces) {
  constexpr int batch = 64;
  Bytes buffer(netlink_datagram_bytes);
  bool matters = false;
  for (int i = 0; i < batch; ++i) {
    const ssize_t size = recv(watch, buffer.data(), buffer.size(), 0);
    // Changes were dropped.
    if (size < 0) return matters || errno == ENOBUFS;
    for_each_record(ByteView(buffer).first(size), &nlmsghdr::nlmsg_len,
                    [&](const nlmsghdr& header, ByteView message) {
                      if (header.nlmsg_type == RTM_NEWADDR || header.nlmsg_type == RTM_DELADDR)
                        return void(matters = true);
                      for (const std::uint32_t index : interfaces_in(header, message))
                        matters |= std::ranges::count(interfaces, index, &Interface::index) > 0;
                    });
  }
  return matters;
}

}  // namespace railio::detail
