#pragma once

#include <atomic>
#include <functional>

namespace railio::detail {

/// Counts up in the child at each fork() after the first CloseInChild.
extern std::atomic<unsigned> forks;

/// An object that was made in another generation belongs to a parent process.
inline unsigned fork_generation() { return forks.load(std::memory_order_relaxed); }

/// Has a forked child close a descriptor that something else owns. A child that kept a socket
/// would hide its parent's death from the peer, and hold its port.
class CloseInChild {
 public:
  CloseInChild() = default;
  /// Forks wait until the result of `open` is recorded, so `open` must not block.
  explicit CloseInChild(const std::function<int()>& open);
  CloseInChild(CloseInChild&& other) noexcept { *this = std::move(other); }
  CloseInChild& operator=(CloseInChild&& other) noexcept {
    std::swap(fd_, other.fd_);
    std::swap(generation_, other.generation_);
    return *this;
  }
  ~CloseInChild() { release(false); }

  int fd() const { return fd_; }
  /// In a child, where the number may be another file's by now, it does nothing and gives false.
  bool release(bool close);

 private:
  int fd_ = -1;
  unsigned generation_ = 0;
};

/// Owns a file descriptor, which a forked child does not keep.
class UniqueFd {
 public:
  UniqueFd() = default;
  /// `open` must not block. If it fails, errno stays as it left it.
  explicit UniqueFd(const std::function<int()>& open) : held_(open) {}
  UniqueFd(UniqueFd&&) noexcept = default;
  UniqueFd& operator=(UniqueFd&&) noexcept = default;
  ~UniqueFd() { held_.release(true); }

  int get() const { return held_.fd(); }
  explicit operator bool() const { return get() >= 0; }

 private:
  CloseInChild held_;
};

/// A UniqueFd for a file. Closing one can block, so forks and other descriptors do not wait for it.
class FileFd {
 public:
  FileFd() = default;
  explicit FileFd(int fd) : held_([fd] { return fd; }) {}
  FileFd(FileFd&&) noexcept = default;
  FileFd& operator=(FileFd&&) noexcept = default;
  ~FileFd();

  int get() const { return held_.fd(); }
  explicit operator bool() const { return get() >= 0; }

 private:
  CloseInChild held_;
};

}  // namespace railio::detail
