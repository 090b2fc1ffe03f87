#pragma once

#include <atomic>
#include <chrono>
#include <thread>

#include "engine/base/mutex.h"

namespace railio::detail {

/// For what is taken millions of times a second, and seldom by two threads at once. It costs one
/// atomic instruction where std::mutex costs two and two calls. A waiter yields, and then naps.
class RAILIO_THREAD_SAFETY(capability("mutex")) LightMutex {
 public:
  void lock() RAILIO_THREAD_SAFETY(acquire_capability()) {
    if (held_.exchange(true, std::memory_order_acquire)) [[unlikely]]
      contend();
  }
  void unlock() RAILIO_THREAD_SAFETY(release_capability()) {
    held_.store(false, std::memory_order_release);
  }

 private:
  [[gnu::noinline]] void contend() {
    constexpr unsigned yields = 64;
    for (unsigned tries = 0;
         held_.load(std::memory_order_relaxed) || held_.exchange(true, std::memory_order_acquire);
         ++tries) {
      tries < yields ? std::this_thread::yield()
                     : std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
  }

  std::atomic<bool> held_ = false;
};

using LightLock = ScopedLock<LightMutex>;

}  // namespace railio::detail
