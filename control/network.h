#pragma once

#include <sys/uio.h>

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "control/address.h"
#include "control/fault.h"

namespace railio::control {

/// A byte stream that never waits: both calls give 0 where they would have to, as they do while it
/// is still connecting. The end of the stream is a fault.
class Stream {
 public:
  virtual ~Stream() = default;
  virtual Expected<std::size_t> write(std::span<const iovec> from) = 0;
  virtual Expected<std::size_t> read(std::span<const iovec> into) = 0;
  /// For readiness. A stream with -1 is tried at every step.
  virtual int fd() const = 0;
  /// The IP address of this end, if it has one.
  virtual std::string local_host() const { return {}; }
};

using MakeStream = std::function<std::unique_ptr<Stream>()>;

struct Reachability {
  /// Never a wildcard, and never port 0.
  Address address;
  /// Why it is that address, if it was not given; and a likely mistake in what was.
  std::string reason{};
  std::string warning{};
};

class Listener {
 public:
  virtual ~Listener() = default;
  /// Null if no connection is pending.
  virtual Expected<std::unique_ptr<Stream>> accept() = 0;
  /// Where peers most likely reach it.
  virtual Reachability reachable_at() const = 0;
  virtual int fd() const = 0;
};

/// The control link. Safe from any thread.
class Network {
 public:
  virtual ~Network() = default;
  /// Before any other call: keeps connections to the option `interfaces`, and to loopback.
  virtual void limit_to(const std::vector<std::string>& /*interfaces*/) {}

  /// These two may block on a name service.
  virtual Expected<std::unique_ptr<Listener>> listen(const Address& address) = 0;
  virtual Expected<std::vector<Address>> resolve(const Address& address) = 0;

  /// Whether dial() takes the address as it is.
  virtual bool is_resolved(const Address& address) = 0;
  virtual Expected<std::unique_ptr<Stream>> dial(const Address& address) = 0;
};

/// TCP over IPv4 and IPv6.
std::shared_ptr<Network> socket_network();

}  // namespace railio::control
