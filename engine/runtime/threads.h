#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <span>
#include <thread>

#include "railio/error.h"

namespace railio::detail {

/// Runs what may block. Destroying it waits for the tasks that are running.
class Executor {
 public:
  virtual ~Executor() = default;

  /// Each has threads of its own. A fence must wait behind nothing, and connecting can block for
  /// seconds on a pair of rails that do not reach each other.
  enum class Kind : std::uint8_t { fencing, other, connecting, copying, disk };

  /// Never runs the task before it returns.
  virtual void post(Kind kind, std::function<void()> task) = 0;
  /// BackendContext::run_all.
  virtual void run_all(std::span<const std::function<void()>> tasks) {
    for (const auto& task : tasks) task();
  }
};

/// A thread that takes none of the process's signals.
Result<std::jthread> start_thread(const char* name, std::function<void()> body);

/// Runs each task on a thread of its own, after `set_up`, then `meanwhile` on this thread, and
/// waits for all. It throws what a task threw. A task that gets no thread runs here, with no
/// set-up.
void run_on_threads(std::span<const std::function<void()>> tasks,
                    const std::function<void()>& set_up,
                    const std::function<void()>& meanwhile = {});

/// Adds threads when all are busy, so that one slow driver call or name look-up delays nothing
/// else. All but one end after an idle second.
Result<std::shared_ptr<Executor>> make_helper_threads();

}  // namespace railio::detail
