#pragma once

#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <limits>
#include <list>
#include <mutex>
#include <system_error>
#include <utility>

namespace railio::python {

/// Carries items from an engine's threads, which may not take the GIL, to a Python thread. Its
/// descriptor is readable while any wait.
template <class Item>
class Mailbox {
 public:
  Mailbox() : fd_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (fd_ < 0) throw std::system_error(errno, std::generic_category(), "eventfd");
  }
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;
  ~Mailbox() { close(fd_); }

  int fileno() const { return fd_; }

  /// An item with its own room, so that putting it allocates nothing and cannot throw.
  using Letter = std::list<Item>;

  /// False if `most` wait already.
  bool put(Letter letter, std::size_t most = std::numeric_limits<std::size_t>::max()) {
    const std::lock_guard lock(mutex_);
    if (items_.size() >= most) return false;
    if (items_.empty()) eventfd_write(fd_, 1);
    items_.splice(items_.end(), letter);
    return true;
  }

  std::list<Item> take() {
    const std::lock_guard lock(mutex_);
    eventfd_t count = 0;
    if (!items_.empty()) eventfd_read(fd_, &count);
    return std::exchange(items_, {});
  }

 private:
  const int fd_;
  std::mutex mutex_;
  std::list<Item> items_;
};

}  // namespace railio::python
