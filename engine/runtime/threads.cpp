#include "engine/runtime/threads.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <csignal>
#include <deque>

#include "engine/base/errors.h"
#include "engine/base/mutex.h"

namespace railio::detail {
namespace {

class HelperThreads final : public Executor {
 public:
  ~HelperThreads() override {
    {
      const MutexLock lock(mutex_);
      stopping_ = true;
    }
    changed_.notify_all();
    for (std::jthread& thread : threads_) thread.join();
  }

  Status start() {
    const MutexLock lock(mutex_);
    return add_thread();
  }

  void post(Kind kind, std::function<void()> task) override {
    const MutexLock lock(mutex_);
    queues_[static_cast<std::size_t>(kind)].tasks.push_back(std::move(task));
    std::size_t wanted = 0;
    for (const Queue& queue : queues_)
      wanted += std::min(queue.running + queue.tasks.size(), queue.max_running);
    // If no thread can be had, those that we have will get to it.
    if (wanted > threads_.size()) std::ignore = add_thread();
    changed_.notify_one();
  }

  // On threads of their own, so that a caller's registration does not queue behind other work.
  void run_all(std::span<const std::function<void()>> tasks) override {
    if (!tasks.empty()) run_on_threads(tasks.first(tasks.size() - 1), {}, tasks.back());
  }

 private:
  static constexpr std::chrono::seconds longest_idle{1};

  struct Queue {
    std::size_t max_running = 0;
    std::size_t running = 0;
    /// Each task belongs to a lane, a region, a dial or a disk's queue, and those are bounded.
    std::deque<std::function<void()>> tasks{};

    bool can_run() const { return !tasks.empty() && running < max_running; }
  };

  Status add_thread() RAILIO_REQUIRES(mutex_) {
    threads_.reserve(threads_.size() + 1);
    RAILIO_TRY_GET(thread, start_thread("railio-helper", [this] { serve(); }));
    threads_.push_back(std::move(thread));
    return {};
  }

  /// Runs tasks until the pool stops, or this thread retires. A thread cannot join itself, so one
  /// that retires is given the one that retired before it, whose destructor joins.
  std::jthread serve() {
    const MutexLock lock(mutex_);
    const auto is_needed = [this]() RAILIO_REQUIRES(mutex_) {
      return stopping_ || threads_.size() == 1 || std::ranges::any_of(queues_, &Queue::can_run);
    };
    while (true) {
      auto* const queue = std::ranges::find_if(queues_, &Queue::can_run);
      if (queue != queues_.end()) {
        run_next(*queue);
      } else if (stopping_) {
        return {};
      } else if (threads_.size() == 1) {
        changed_.wait(mutex_);
      } else if (!changed_.wait_for(mutex_, longest_idle, is_needed)) {
        break;
      }
    }
    const auto self =
        std::ranges::find(threads_, std::this_thread::get_id(), &std::jthread::get_id);
    std::jthread earlier = std::exchange(retired_, std::move(*self));
    threads_.erase(self);
    return earlier;
  }

  void run_next(Queue& queue) RAILIO_REQUIRES(mutex_) {
    std::function<void()> task = std::move(queue.tasks.front());
    queue.tasks.pop_front();
    ++queue.running;
    mutex_.unlock();
    std::exchange(task, nullptr)();
    mutex_.lock();
    --queue.running;
  }

  Mutex mutex_;
  std::condition_variable_any changed_;
  std::array<Queue, 5> queues_ RAILIO_GUARDED_BY(mutex_) = {
      Queue{.max_running = 32}, Queue{.max_running = 4}, Queue{.max_running = 64},
      Queue{.max_running = 64}, Queue{.max_running = 16}};
  bool stopping_ RAILIO_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_ RAILIO_GUARDED_BY(mutex_);
  std::jthread retired_ RAILIO_GUARDED_BY(mutex_);
};

}  // namespace

Result<std::jthread> start_thread(const char* name, std::function<void()> body) {
  // A new thread inherits the mask, so it never has a moment without it.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&all, fault);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  Result<std::jthread> thread;
  try {
    thread = std::jthread([name, body = std::move(body)] {
      pthread_setname_np(pthread_self(), name);
      body();
    });
  } catch (const std::exception& error) {
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return fail(ErrorCode::exhausted, "cannot start a thread: {}", error.what());
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return thread;
}

void run_on_threads(std::span<const std::function<void()>> tasks,
                    const std::function<void()>& set_up, const std::function<void()>& meanwhile) {
  std::vector<std::exception_ptr> thrown(tasks.size());
  std::vector<std::jthread> threads(tasks.size());
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    auto thread = start_thread("railio-helper", [&, i] {
      try {
        if (set_up) set_up();
        tasks[i]();
      } catch (...) {
        thrown[i] = std::current_exception();
      }
    });
    thread ? threads[i].swap(*thread) : tasks[i]();
  }
  if (meanwhile) meanwhile();
  threads.clear();
  for (const std::exception_ptr& error : thrown) {
    if (error) std::rethrow_exception(error);
  }
}

Result<std::shared_ptr<Executor>> make_helper_threads() {
  auto helpers = std::make_shared<HelperThreads>();
  RAILIO_TRY(helpers->start());
  return helpers;
}

}  // namespace railio::detail
