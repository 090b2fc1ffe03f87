#pragma once

#include <mutex>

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

}  // namespace railio::detail
