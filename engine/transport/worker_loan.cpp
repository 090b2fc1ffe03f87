#include "engine/transport/worker_loan.h"

namespace railio::detail {

// Callers may race here, which only moves the start or the end of a loan.
Duration WorkerLoan::time_since_last_call(TimePoint now) {
  const TimePoint before = last_call_.load(std::memory_order_relaxed);
  last_call_.store(now, std::memory_order_relaxed);
  return now - before;
}

// During a loan only rounds count, so that a loop which runs none cannot keep the worker.
bool WorkerLoan::note_wait(TimePoint now) {
  if (is_wanted.load(std::memory_order_relaxed)) return false;
  if (time_since_last_call(now) > longest_gap) loop_start_.store(now, std::memory_order_relaxed);
  return now - loop_start_.load(std::memory_order_relaxed) >= shortest_loop &&
         !is_wanted.exchange(true);
}

void WorkerLoan::end() {
  if (!is_lent_ || !is_lent_.exchange(false)) return;
  const MutexLock lock(mutex_);
  ended_.notify_one();
}

void WorkerLoan::lend(Clock& clock) {
  last_call_ = clock.now();
  is_lent_ = true;
  {
    const MutexLock lock(mutex_);
    while (is_lent_) {
      ended_.wait_for(mutex_, check_interval);
      if (clock.now() - last_call() > (is_in_round_ ? check_interval : longest_gap))
        is_lent_ = false;
    }
  }
  while (is_in_round_) clock.pause();
  loop_start_ = clock.now();
  is_wanted = false;
}

}  // namespace railio::detail
