#pragma once

#include <sys/eventfd.h>

#include <utility>

#include "control/poller.h"

namespace railio::detail {

/// An eventfd that is readable while a condition holds. It is opened on demand. Not thread-safe.
class ReadyFlag {
 public:
  /// -1 once it is closed, or if the process has no descriptor to spare.
  int open() {
    if (!fd_ && !closed_) fd_ = control::make_eventfd().value_or(UniqueFd());
    return fd_.get();
  }
  bool is_open() const { return static_cast<bool>(fd_); }

  void set(bool ready) {
    if (!fd_ || std::exchange(raised_, ready) == ready) return;
    eventfd_t count = 0;
    ready ? eventfd_write(fd_.get(), 1) : eventfd_read(fd_.get(), &count);
  }

  /// Wakes any thread that is polling the descriptor, and then closes it.
  void close() {
    set(true);
    fd_ = {};
    closed_ = true;
  }

 private:
  UniqueFd fd_;
  bool raised_ = false;
  bool closed_ = false;
};

}  // namespace railio::detail
