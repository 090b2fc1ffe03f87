#pragma once

#include <cstdint>
#include <vector>

#include "control/fault.h"
#include "engine/base/unique_fd.h"

namespace railio::control {

using detail::UniqueFd;

/// An epoll set. Its own descriptor is readable while collect() would find something.
class Poller {
 public:
  enum class Interest : std::uint8_t { readable, read_edges, read_and_write_edges };

  static Expected<Poller> create();

  int fd() const { return epoll_.get(); }
  Expected<void> watch(int fd, Interest interest, std::uint64_t token);
  void forget(int fd);
  /// Adds a bounded batch of ready tokens. Never waits.
  void collect(std::vector<std::uint64_t>& tokens);

 private:
  explicit Poller(UniqueFd epoll) : epoll_(std::move(epoll)) {}

  UniqueFd epoll_;
};

/// A non-blocking eventfd.
Expected<UniqueFd> make_eventfd();

/// The failure of the system call `what`, from errno.
tl::unexpected<Fault> system_fault(Reason reason, const std::string& what);

}  // namespace railio::control
