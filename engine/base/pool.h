#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <vector>

#include "engine/base/mutex.h"

namespace railio::detail {

/// Lends things out, and takes each back when its loan is dropped. The last one back goes out
/// first, while it is still in the cache. Safe from any thread; it outlives its loans.
template <class T>
class Pool {
 public:
  struct Return {
    Pool* pool = nullptr;
    void operator()(T* item) const { pool->add(std::unique_ptr<T>(item)); }
  };
  using Loan = std::unique_ptr<T, Return>;

  /// It keeps at most `most` idle items. Destructors give loans back, so that must not allocate.
  explicit Pool(std::size_t most) : most_(most) { idle_.reserve(most); }

  void add(std::unique_ptr<T> item) {
    const MutexLock lock(mutex_);
    if (idle_.size() < most_) idle_.push_back(std::move(item));
  }

  /// Null if none is idle.
  Loan borrow() {
    const MutexLock lock(mutex_);
    if (idle_.empty()) return nullptr;
    Loan loan(idle_.back().release(), Return{this});
    idle_.pop_back();
    return loan;
  }

  /// Whether over half of a pool that started full is idle.
  bool is_mostly_idle() {
    const MutexLock lock(mutex_);
    return idle_.size() * 2 > most_;
  }

  Loan borrow_or_make() {
    Loan loan = borrow();
    return loan ? std::move(loan) : Loan(new T, Return{this});
  }

 private:
  const std::size_t most_;
  Mutex mutex_;
  std::vector<std::unique_ptr<T>> idle_ RAILIO_GUARDED_BY(mutex_);
};

/// A bounce buffer between a stream and scattered pages. A lane holds one only while it has bytes
/// in it, so idle lanes cost nothing.
using Buffer = std::array<std::byte, 260 << 10>;
using BufferPool = Pool<Buffer>;

}  // namespace railio::detail
