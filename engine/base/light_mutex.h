#pragma once

#include <atomic>
#include <chrono>
#include <thread>

namespace railio::detail {

/// For what is taken millions of times a second, and seldom by two threads at once. It costs one
/// atomic instruction where std::mutex costs two and two calls. A waiter yields, and then naps.
class LightMutex {
 public:
  void lock() {
    if (held_.exchange(true, std::memory_order_acquire)) [[unlikely]]
      contend();
  }
  void unlock() { held_.store(false, std::memory_order_release); }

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

}  // namespace railio::detail
