#include "engine/runtime/threads.h"

#include <pthread.h>

#include <condition_variable>
#include <csignal>
#include <deque>
#include <mutex>
#include <system_error>

#include "engine/base/errors.h"

namespace railio::detail {
namespace {

class HelperThreads final : public Executor {
 public:
  ~HelperThreads() override {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    changed_.notify_all();
    for (std::thread& thread : threads_) thread.join();
  }

  Status add_thread() {
    return start_thread("railio-helper", [this] { run(); }).map([this](std::thread thread) {
      threads_.push_back(std::move(thread));
    });
  }

  void post(std::function<void()> task) override {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
    // If no thread can be had, those that we have will get to it.
    if (busy_ + tasks_.size() > threads_.size() && threads_.size() < most_threads) {
      std::ignore = add_thread();
    }
    changed_.notify_one();
  }

 private:
  static constexpr std::size_t most_threads = 4;

  void run() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [this] { return stopping_ || !tasks_.empty(); });
      if (tasks_.empty()) return;
      std::function<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      ++busy_;
      lock.unlock();
      std::exchange(task, nullptr)();
      lock.lock();
      --busy_;
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  /// Each task belongs to a lane, a region or a dial, and those are bounded.
  std::deque<std::function<void()>> tasks_;
  std::size_t busy_ = 0;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace

Result<std::thread> start_thread(const char* name, std::function<void()> body) {
  // A new thread inherits the mask, so it never has a moment without it.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&all, fault);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  Result<std::thread> thread;
  try {
    thread = std::thread([name, body = std::move(body)] {
      pthread_setname_np(pthread_self(), name);
      body();
    });
  } catch (const std::system_error& error) {
    thread = fail(ErrorCode::exhausted, "cannot start a thread: {}", error.what());
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return thread;
}

Result<std::shared_ptr<Executor>> make_helper_threads() {
  auto helpers = std::make_shared<HelperThreads>();
  RAILIO_TRY(helpers->add_thread());
  return helpers;
}

}  // namespace railio::detail
