#pragma once

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <mutex>
#include <new>
#include <thread>

// Clang checks these with -Wthread-safety, which .ci/lint turns on.
#ifdef __clang__
#define RAILIO_THREAD_SAFETY(attribute) __attribute__((attribute))
#else
#define RAILIO_THREAD_SAFETY(attribute)
#endif
#define RAILIO_GUARDED_BY(m) RAILIO_THREAD_SAFETY(guarded_by(m))
#define RAILIO_REQUIRES(m) RAILIO_THREAD_SAFETY(requires_capability(m))

namespace railio::detail {

/// A std::mutex that the thread-safety analysis can follow. Wait with std::condition_variable_any.
class RAILIO_THREAD_SAFETY(capability("mutex")) Mutex {
 public:
  void lock() RAILIO_THREAD_SAFETY(acquire_capability()) { mutex_.lock(); }
  bool try_lock() RAILIO_THREAD_SAFETY(try_acquire_capability(true)) { return mutex_.try_lock(); }
  void unlock() RAILIO_THREAD_SAFETY(release_capability()) { mutex_.unlock(); }

 private:
  std::mutex mutex_;
};

template <class M>
class RAILIO_THREAD_SAFETY(scoped_lockable) ScopedLock {
 public:
  explicit ScopedLock(M& mutex) RAILIO_THREAD_SAFETY(acquire_capability(mutex)) : lock_(mutex) {}
  ScopedLock(M& mutex, std::adopt_lock_t adopt) RAILIO_REQUIRES(mutex) : lock_(mutex, adopt) {}
  ~ScopedLock() RAILIO_THREAD_SAFETY(release_capability()) {}

 private:
  std::lock_guard<M> lock_;
};

using MutexLock = ScopedLock<Mutex>;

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

/// The one mutex of the process for `Tag`. A forked child gets it unlocked, though another thread
/// of its parent may have been in the middle of a change to what it guards.
template <class Tag>
std::mutex& process_mutex() {
  static std::mutex mutex;
  static const int registered = pthread_atfork(nullptr, nullptr, [] { new (&mutex) std::mutex; });
  static_cast<void>(registered);
  return mutex;
}

}  // namespace railio::detail
