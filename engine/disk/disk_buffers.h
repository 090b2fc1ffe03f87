#pragma once

#include <unistd.h>

#include <atomic>
#include <bit>
#include <cstdlib>
#include <memory>
#include <new>
#include <utility>

#include "engine/base/mutex.h"

namespace railio::detail {

/// Host memory that direct I/O can use, for frames on their way to or from a file, and for pieces
/// that are not aligned. Safe from any thread; it outlives its loans.
class DiskBuffers {
 public:
  /// Past this much in use, a lane stages one frame at a time. No more than this is kept idle.
  static constexpr std::size_t budget = 64 << 20;

  struct Return {
    DiskBuffers* owner = nullptr;
    unsigned size_class = 0;
    void operator()(std::byte* buffer) const { owner->take_back(buffer, size_class); }
  };
  using Loan = std::unique_ptr<std::byte, Return>;

  static std::size_t alignment() {
    static const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
    return page;
  }

  DiskBuffers() = default;
  DiskBuffers(const DiskBuffers&) = delete;
  DiskBuffers& operator=(const DiskBuffers&) = delete;
  ~DiskBuffers() {
    for (Idle* next : idle_) {
      while (next != nullptr) release(std::exchange(next, next->older));
    }
  }

  bool are_scarce() const { return in_use_.load(std::memory_order_relaxed) >= budget; }

  Loan take(std::size_t bytes) {
    const auto size_class = static_cast<unsigned>(std::bit_width(std::max(bytes, alignment()) - 1));
    const std::size_t size = std::size_t{1} << size_class;
    void* buffer = nullptr;
    if (const MutexLock lock(mutex_); Idle* const newest = idle_[size_class]) {
      idle_[size_class] = newest->older;
      idle_bytes_ -= size;
      buffer = newest;
    }
    if (buffer == nullptr) buffer = operator new(size, std::align_val_t{alignment()});
    in_use_ += size;
    return {static_cast<std::byte*>(buffer), {this, size_class}};
  }

 private:
  /// The start of an idle buffer, so that giving one back allocates nothing.
  struct Idle {
    Idle* older;
  };

  static void release(void* buffer) { operator delete(buffer, std::align_val_t{alignment()}); }

  void take_back(std::byte* buffer, unsigned size_class) {
    const std::size_t size = std::size_t{1} << size_class;
    in_use_ -= size;
    const MutexLock lock(mutex_);
    if (idle_bytes_ + size > budget) return release(buffer);
    idle_[size_class] = new (buffer) Idle{idle_[size_class]};
    idle_bytes_ += size;
  }

  std::atomic<std::size_t> in_use_ = 0;
  Mutex mutex_;
  /// By the power of two of their size.
  std::array<Idle*, 64> idle_ RAILIO_GUARDED_BY(mutex_){};
  std::size_t idle_bytes_ RAILIO_GUARDED_BY(mutex_) = 0;
};

}  // namespace railio::detail
