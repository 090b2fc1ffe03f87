#include <fmt/core.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

#include "control/network.h"
#include "control/poller.h"
#include "engine/base/errors.h"

namespace railio::control {
namespace {

using AddressList = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

Expected<AddressList> look_up(const Address& address, int flags) {
  addrinfo hints{};
  hints.ai_flags = flags | AI_NUMERICSERV;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* list = nullptr;
  const int error =
      getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &list);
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

/// The first address of a running interface that another host could use, else loopback.
std::string external_host(int family) {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) list = nullptr;
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(list, freeifaddrs);
  // An IPv6 wildcard accepts IPv4 too.
  for (const int wanted : {family, AF_INET}) {
    for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
      if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != wanted) continue;
      if ((entry->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) != IFF_RUNNING) continue;
      std::string host = to_address(entry->ifa_addr).host;
      if (!host.starts_with("fe80:")) return host;
    }
  }
  return family == AF_INET6 ? "::1" : "127.0.0.1";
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
  SocketListener(UniqueFd socket, Address address)
      : socket_(std::move(socket)), address_(std::move(address)) {}

  Expected<std::unique_ptr<Stream>> accept() override {
    UniqueFd socket(
        [this] { return accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
    if (socket) return std::make_unique<SocketStream>(std::move(socket));
    if (errno == EAGAIN) return nullptr;
    return system_fault(Reason::unreachable, "accept");
  }

  Address reachable_at() const override { return address_; }
  int fd() const override { return socket_.get(); }

 private:
  UniqueFd socket_;
  Address address_;
};

Expected<std::unique_ptr<Listener>> listen_on(const addrinfo& entry, const Address& asked) {
  RAILIO_TRY_GET(socket, open_socket(entry.ai_family));
  // Lets a restarted engine have its port back. The old engine's connections need it too, but
  // before a bind to port 0 it would let two engines pick one port.
  if (asked.port != 0) set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  if (entry.ai_family == AF_INET6) set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  sockaddr_storage storage{};
  auto* bound = reinterpret_cast<sockaddr*>(&storage);
  socklen_t length = sizeof storage;
  if (bind(socket.get(), entry.ai_addr, entry.ai_addrlen) != 0 ||
      ::listen(socket.get(), SOMAXCONN) != 0 || getsockname(socket.get(), bound, &length) != 0) {
    return system_fault(Reason::bad_address, "cannot listen on " + to_string(asked));
  }
  set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  Address address = to_address(bound);
  const bool wildcard = address.host == "0.0.0.0" || address.host == "::";
  address.host = wildcard ? external_host(entry.ai_family) : asked.host;
  return std::make_unique<SocketListener>(std::move(socket), std::move(address));
}

class SocketNetwork final : public Network {
 public:
  Expected<std::unique_ptr<Listener>> listen(const Address& address) override {
    const auto list = look_up(address, AI_PASSIVE);
    if (!list) return fault(Reason::bad_address, list.error().text);
    for (const addrinfo* entry = list->get();; entry = entry->ai_next) {
      auto listener = listen_on(*entry, address);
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
    return look_up(address, AI_NUMERICHOST).has_value();
  }

  Expected<std::unique_ptr<Stream>> dial(const Address& address) override {
    RAILIO_TRY_GET(list, look_up(address, AI_NUMERICHOST));
    const addrinfo& entry = *list;
    RAILIO_TRY_GET(socket, open_socket(entry.ai_family));
    if (connect(socket.get(), entry.ai_addr, entry.ai_addrlen) != 0 && errno != EINPROGRESS)
      return system_fault(Reason::unreachable, "the connection failed");
    return std::make_unique<SocketStream>(std::move(socket));
  }
};

}  // namespace

std::shared_ptr<Network> socket_network() { return std::make_shared<SocketNetwork>(); }

}  // namespace railio::control
