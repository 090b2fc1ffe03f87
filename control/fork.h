#pragma once

#include <functional>

namespace railio::control {

/// Counts up in the child at each fork(). What was made under another count is a parent's.
unsigned fork_generation();

/// Has a forked child close a descriptor that something else owns. A child that kept a socket
/// would hide its parent's death from the peer, and hold its port.
class CloseInChild {
 public:
  CloseInChild() = default;
  /// No fork comes between `open`, which must not block, and the taking of its result.
  explicit CloseInChild(const std::function<int()>& open);
  CloseInChild(CloseInChild&& other) noexcept { swap(other); }
  CloseInChild& operator=(CloseInChild&& other) noexcept {
    swap(other);
    return *this;
  }
  ~CloseInChild() { release(false); }

  int fd() const { return fd_; }
  /// Does nothing in a child, where the number may be another file's by now.
  void release(bool close);

 private:
  void swap(CloseInChild& other) {
    std::swap(fd_, other.fd_);
    std::swap(generation_, other.generation_);
  }

  int fd_ = -1;
  unsigned generation_ = 0;
};

}  // namespace railio::control
