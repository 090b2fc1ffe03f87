#pragma once

#include <atomic>

/// For the engine's own invariants, never for input. It is compiled in only where tests define
/// RAILIO_ASSERTIONS, since a library must not end its host process.
#ifdef RAILIO_ASSERTIONS
#include <cassert>
#define RAILIO_ASSERT(condition) assert(condition)
#else
#define RAILIO_ASSERT(condition) static_cast<void>(sizeof(condition))
#endif

namespace railio::detail {

/// Locked by the one thread that may be using something now. It asserts that, and never blocks.
class ExclusiveUse {
 public:
  void lock() { RAILIO_ASSERT(users_++ == 0); }
  void unlock() { RAILIO_ASSERT(--users_ == 0); }

 private:
  std::atomic<int> users_ = 0;
};

}  // namespace railio::detail
