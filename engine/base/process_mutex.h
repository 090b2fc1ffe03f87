#pragma once

#include <pthread.h>

#include <mutex>
#include <new>

namespace railio::detail {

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
