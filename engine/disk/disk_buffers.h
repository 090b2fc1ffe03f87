#pragma once

#include <unistd.h>

#include <array>
#include <atomic>
#include <memory>

#include "engine/base/mutex.h"

namespace railio::detail {

/// Host memory that direct I/O can use, for frames on their way to or from a file, and for pieces
/// that are not aligned. Safe from any thread; it outlives its loans.
class DiskBuffers {
 public:
  /// Past this much in use, a lane stages one frame at a time.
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

  DiskBuffers();

  bool are_scarce() const { return in_use_.load(std::memory_order_relaxed) >= budget; }
  Loan take(std::size_t bytes);

 private:
  /// The start of an idle buffer, so that giving one back allocates nothing.
  struct Idle {
    Idle* older;
  };

  void take_back(std::byte* buffer, unsigned size_class);

  /// Buffers are cut from this as they are needed, and kept. Further ones come from the heap.
  const std::unique_ptr<std::byte, void (*)(void*)> arena_;
  std::atomic<std::size_t> in_use_ = 0;
  Mutex mutex_;
  std::size_t cut_bytes_ RAILIO_GUARDED_BY(mutex_) = 0;
  /// By the power of two of their size.
  std::array<Idle*, 64> idle_ RAILIO_GUARDED_BY(mutex_){};
};

}  // namespace railio::detail
