#include "control/poller.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <array>
#include <cerrno>
#include <system_error>

namespace railio::control {

tl::unexpected<Fault> system_fault(Reason reason, const std::string& what) {
  const int code = errno;
  const std::string text = what + ": " + std::generic_category().message(code);
  if (code == EMFILE || code == ENFILE)
    return fault(Reason::exhausted, text + "; raise the limit on open files (ulimit -n)");
  if (code != ECONNREFUSED) return fault(reason, text);
  return fault(Reason::refused, text +
                                    "; check that the peer runs, and that it sets host "
                                    "(RAILIO_HOST) if it is on another machine");
}

Expected<UniqueFd> make_eventfd() {
  UniqueFd fd([] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); });
  if (!fd) return system_fault(Reason::exhausted, "eventfd");
  return fd;
}

Expected<Poller> Poller::create() {
  UniqueFd epoll([] { return epoll_create1(EPOLL_CLOEXEC); });
  if (!epoll) return system_fault(Reason::exhausted, "epoll_create1");
  return Poller(std::move(epoll));
}

Expected<void> Poller::watch(int fd, Interest interest, std::uint64_t token) {
  epoll_event event{.events = EPOLLIN, .data = {.u64 = token}};
  if (interest != Interest::readable) event.events |= EPOLLET;
  if (interest == Interest::read_and_write_edges) event.events |= EPOLLOUT;
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0)
    return system_fault(Reason::exhausted, "epoll_ctl");
  return {};
}

void Poller::forget(int fd) { epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr); }

void Poller::collect(std::vector<std::uint64_t>& tokens) {
  std::array<epoll_event, 64> events;
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(), 0);
  for (int i = 0; i < count; ++i) tokens.push_back(std::uint64_t{events[i].data.u64});
}

}  // namespace railio::control
