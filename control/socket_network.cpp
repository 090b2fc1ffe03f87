#include <fmt/core.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "control/network.h"
#include "control/poller.h"
#include "engine/base/errors.h"
#include "engine/base/interfaces.h"
#include "engine/base/nic_lists.h"
#include "engine/base/routing_table.h"
#include "engine/base/text.h"

namespace railio::control {
namespace {

using Patterns = std::vector<std::string>;
using AddressList = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

Expected<AddressList> look_up(const Address& address, int flags) {
  addrinfo hints{};
  hints.ai_flags = flags | AI_NUMERICSERV;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* list = nullptr;
  const int error =
      getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &list);
  if (const std::size_t scope = address.host.find('%'); error != 0 && scope != std::string::npos) {
    return fault(
        Reason::unreachable,
        fmt::format("'{}' has no meaning on this host: the scope '{}' must name one of its "
                    "own interfaces; use an address that is not link-local",
                    address.host, address.host.substr(scope + 1)));
  }
  if (error != 0) {
    return fault(Reason::unreachable,
                 fmt::format("cannot resolve '{}': {}", address.host, gai_strerror(error)));
  }
  return AddressList(list, freeaddrinfo);
}

Address to_address(const sockaddr* raw) {
  const bool v6 = raw->sa_family == AF_INET6;
  std::array<char, NI_MAXHOST> host{};
  getnameinfo(raw, v6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in), host.data(), host.size(),
              nullptr, 0, NI_NUMERICHOST);
  return {host.data(), ntohs(v6 ? reinterpret_cast<const sockaddr_in6*>(raw)->sin6_port
                                : reinterpret_cast<const sockaddr_in*>(raw)->sin_port)};
}

std::optional<detail::IpAddress> default_source(const std::vector<detail::Interface>& interfaces,
                                                bool ipv4, bool is_limited) {
  for (const detail::IpRoute& route : detail::read_routes()) {
    if (!route.is_default || detail::is_ipv4(route.destination.address) != ipv4) continue;
    const auto on = std::ranges::find(interfaces, route.interface, &detail::Interface::index);
    const auto own = on == interfaces.end() ? std::nullopt : on->first_address(ipv4);
    // A route's own source may be on another interface, such as loopback.
    if (route.source && (own || !is_limited) && !detail::is_link_local(*route.source))
      return route.source;
    if (own) return own;
  }
  return std::nullopt;
}

/// For a wildcard: the address at which other hosts most likely reach this one, and why.
std::pair<std::string, std::string> external_host(std::vector<detail::Interface> interfaces,
                                                  bool ipv6, bool is_limited) {
  std::erase_if(interfaces, [](const detail::Interface& each) { return !each.is_running; });
  // An IPv6 wildcard accepts IPv4 too.
  const std::array families = {!ipv6, true};
  for (const bool ipv4 : families) {
    if (const auto source = default_source(interfaces, ipv4, is_limited))
      return {detail::ip_text(*source), "the source address of the default route"};
  }
  for (const bool is_virtual : {false, true}) {
    for (const bool ipv4 : families) {
      const auto found = std::ranges::find_if(interfaces, [&](const detail::Interface& each) {
        return each.first_address(ipv4) && detail::is_bridge_or_tunnel(each.name) == is_virtual;
      });
      if (found != interfaces.end())
        return {detail::ip_text(found->first_address(ipv4).value()),
                "on " + found->name + ", for lack of a default route"};
    }
  }
  return {ipv6 ? "::1" : "127.0.0.1", "since no other interface is running"};
}

/// The address that a socket is bound to.
class OwnAddress {
 public:
  explicit OwnAddress(const UniqueFd& socket) {
    socklen_t length = sizeof storage_;
    getsockname(socket.get(), reinterpret_cast<sockaddr*>(&storage_), &length);
  }

  const sockaddr* raw() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  detail::IpAddress ip() const { return detail::ip_of(*raw()); }

 private:
  sockaddr_storage storage_{};
};

/// Whether the socket's own address is on an interface that may be used.
Expected<void> check_interface(const UniqueFd& socket, const Patterns& patterns) {
  if (patterns.empty()) return {};
  const detail::IpAddress address = OwnAddress(socket).ip();
  for (const detail::Interface& each : detail::read_interfaces()) {
    if (std::ranges::count(each.addresses, address, &detail::Subnet::address) == 0) continue;
    if (detail::is_loopback(address) || detail::allows_interface(patterns, each.name)) break;
    return fault(Reason::unreachable,
                 fmt::format("it would use {}, which the option interfaces leaves out", each.name));
  }
  return {};
}

void set_option(const UniqueFd& socket, int level, int name, int value) {
  setsockopt(socket.get(), level, name, &value, sizeof value);
}

Expected<UniqueFd> open_socket(int family) {
  UniqueFd socket(
      [family] { return ::socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  if (!socket) return system_fault(Reason::unreachable, "socket");
  return socket;
}

class SocketStream final : public Stream {
 public:
  explicit SocketStream(UniqueFd socket) : socket_(std::move(socket)) {
    set_option(socket_, IPPROTO_TCP, TCP_NODELAY, 1);
    // Firewalls forget idle flows. This also finds a dead one in 10 s, before work needs it.
    set_option(socket_, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(socket_, IPPROTO_TCP, TCP_KEEPIDLE, 3);
    set_option(socket_, IPPROTO_TCP, TCP_KEEPINTVL, 1);
    set_option(socket_, IPPROTO_TCP, TCP_KEEPCNT, 7);
  }

  Expected<std::size_t> write(std::span<const iovec> from) override {
    const msghdr message = to_msghdr(from);
    return to_result(sendmsg(socket_.get(), &message, MSG_NOSIGNAL));
  }

  Expected<std::size_t> read(std::span<const iovec> into) override {
    msghdr message = to_msghdr(into);
    const ssize_t count = recvmsg(socket_.get(), &message, 0);
    if (count == 0) return fault(Reason::ended, "the other end closed the connection");
    return to_result(count);
  }

  int fd() const override { return socket_.get(); }
  std::string local_host() const override { return detail::ip_text(OwnAddress(socket_).ip()); }

 private:
  static msghdr to_msghdr(std::span<const iovec> parts) {
    msghdr message{};
    message.msg_iov = const_cast<iovec*>(parts.data());
    message.msg_iovlen = parts.size();
    return message;
  }

  static Expected<std::size_t> to_result(ssize_t count) {
    if (count >= 0) return static_cast<std::size_t>(count);
    if (errno == EAGAIN || errno == EINTR) return 0;
    return system_fault(Reason::unreachable, "the connection failed");
  }

  UniqueFd socket_;
};

class SocketListener final : public Listener {
 public:
  SocketListener(UniqueFd socket, Reachability reach, Patterns patterns)
      : socket_(std::move(socket)), reach_(std::move(reach)), patterns_(std::move(patterns)) {}

  Expected<std::unique_ptr<Stream>> accept() override {
    UniqueFd socket(
        [this] { return accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
    if (!socket && errno == EAGAIN) return nullptr;
    if (!socket) return system_fault(Reason::unreachable, "accept");
    RAILIO_TRY(check_interface(socket, patterns_));
    return std::make_unique<SocketStream>(std::move(socket));
  }

  Reachability reachable_at() const override { return reach_; }
  int fd() const override { return socket_.get(); }

 private:
  UniqueFd socket_;
  Reachability reach_;
  Patterns patterns_;
};

Expected<std::unique_ptr<Listener>> listen_on(const addrinfo& entry, const Address& asked,
                                              const Patterns& patterns) {
  RAILIO_TRY_GET(socket, open_socket(entry.ai_family));
  // Lets a restarted engine have its port back. The old engine's connections need it too, but
  // before a bind to port 0 it would let two engines pick one port.
  if (asked.port != 0) set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  if (entry.ai_family == AF_INET6) set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (bind(socket.get(), entry.ai_addr, entry.ai_addrlen) != 0 ||
      ::listen(socket.get(), SOMAXCONN) != 0) {
    return system_fault(Reason::bad_address, "cannot listen on " + to_string(asked));
  }
  set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  if (const auto allowed = check_interface(socket, patterns); !allowed) {
    return fault(Reason::bad_address,
                 fmt::format("cannot listen on {}: {}", asked.host, allowed.error().text));
  }
  const OwnAddress bound(socket);
  Reachability reach{to_address(bound.raw())};
  const std::string actual = std::exchange(reach.address.host, asked.host);
  if (detail::is_wildcard(actual)) {
    const bool ipv6 = entry.ai_family == AF_INET6;
    std::vector<detail::Interface> interfaces = detail::external_interfaces(patterns, ipv6);
    if (!patterns.empty() && interfaces.empty()) {
      return fault(Reason::bad_address,
                   fmt::format("option interfaces: '{}' leaves no interface that has an address",
                               detail::joined(patterns)));
    }
    std::tie(reach.address.host, reach.reason) =
        external_host(std::move(interfaces), ipv6, !patterns.empty());
    if (reach.address.host == "127.0.0.1" || reach.address.host == "::1") {
      reach.warning = fmt::format(
          "no running interface has an address for the host '{}', so the endpoint has a loopback "
          "address; set advertise{}",
          asked.host, ipv6 ? "" : ", or for IPv6 the host '::'");
    }
  }
  if (detail::is_loopback(bound.ip()) && !look_up(asked, AI_NUMERICHOST) &&
      detail::lowered(asked.host).find("localhost") == std::string::npos) {
    reach.warning = fmt::format(
        "the host '{}' resolves to the loopback address {}, so no other host can connect; give "
        "this node's address or 0.0.0.0, or mend /etc/hosts",
        asked.host, actual);
  }
  return std::make_unique<SocketListener>(std::move(socket), std::move(reach), patterns);
}

Expected<void> bind_source(const UniqueFd& socket, const Address& address) {
  RAILIO_TRY_GET(source, look_up({address.source, 0}, AI_NUMERICHOST));
  // Before Linux 5.7 this takes a capability. Without it, the source address alone picks the route.
  setsockopt(socket.get(), SOL_SOCKET, SO_BINDTODEVICE, address.interface.c_str(),
             static_cast<socklen_t>(address.interface.size()));
  set_option(socket, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
  if (bind(socket.get(), source->ai_addr, source->ai_addrlen) == 0) return {};
  return system_fault(Reason::unreachable, "cannot send from " + address.source);
}

class SocketNetwork final : public Network {
 public:
  void limit_to(const Patterns& interfaces) override { patterns_ = interfaces; }

  Expected<std::unique_ptr<Listener>> listen(const Address& address) override {
    const auto list = look_up(address, AI_PASSIVE);
    if (!list) return fault(Reason::bad_address, list.error().text);
    for (const addrinfo* entry = list->get();; entry = entry->ai_next) {
      auto listener = listen_on(*entry, address, patterns_);
      if (listener || entry->ai_next == nullptr) return listener;
    }
  }

  Expected<std::vector<Address>> resolve(const Address& address) override {
    RAILIO_TRY_GET(list, look_up(address, 0));
    std::vector<Address> addresses;
    for (const addrinfo* entry = list.get(); entry != nullptr; entry = entry->ai_next)
      addresses.push_back(to_address(entry->ai_addr));
    return addresses;
  }

  bool is_resolved(const Address& address) override {
    return address.host.find(':') != std::string::npos || look_up(address, AI_NUMERICHOST);
  }

  Expected<std::unique_ptr<Stream>> dial(const Address& address) override {
    RAILIO_TRY_GET(list, look_up(address, AI_NUMERICHOST));
    const addrinfo& entry = *list;
    RAILIO_TRY_GET(socket, open_socket(entry.ai_family));
    if (!address.source.empty()) RAILIO_TRY(bind_source(socket, address));
    if (connect(socket.get(), entry.ai_addr, entry.ai_addrlen) != 0 && errno != EINPROGRESS) {
      const bool lacks_scope =
          errno == EINVAL && detail::is_link_local(detail::ip_of(*entry.ai_addr));
      return system_fault(Reason::unreachable,
                          lacks_scope ? "a link-local address needs a scope, as in fe80::1%eth0"
                                      : "the connection failed");
    }
    RAILIO_TRY(check_interface(socket, patterns_));
    return std::make_unique<SocketStream>(std::move(socket));
  }

 private:
  Patterns patterns_;
};

}  // namespace

std::shared_ptr<Network> socket_network() { return std::make_shared<SocketNetwork>(); }

}  // namespace railio::control
