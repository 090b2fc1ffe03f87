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
/// descriptor is readable while the queue is not empty.
template <class Item>
class PollableQueue {
 public:
  PollableQueue() : fd_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (fd_ < 0) throw std::system_error(errno, std::generic_category(), "eventfd");
  }
  PollableQueue(const PollableQueue&) = delete;
  PollableQueue& operator=(const PollableQueue&) = delete;
  ~PollableQueue() { close(fd_); }

  int fileno() const { return fd_; }

  /// A preallocated list node, so that put() allocates nothing and cannot throw.
  using Node = std::list<Item>;

  /// Returns false if the queue already holds `capacity` items.
  bool put(Node node, std::size_t capacity = std::numeric_limits<std::size_t>::max()) {
    const std::lock_guard lock(mutex_);
    if (items_.size() >= capacity) return false;
    if (items_.empty()) eventfd_write(fd_, 1);
    items_.splice(items_.end(), node);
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
