#pragma once

#include <cstdint>
#include <functional>
#include <span>

namespace railio::detail {

/// Runs what may block. Destroying it waits for the tasks that are running.
class Executor {
 public:
  virtual ~Executor() = default;

  /// Each has threads of its own. A fence must wait behind nothing, and connecting can block for
  /// seconds on a pair of rails that do not reach each other.
  enum class Kind : std::uint8_t { fencing, other, connecting };

  /// Never runs the task before it returns.
  virtual void post(Kind kind, std::function<void()> task) = 0;
  /// BackendContext::run_all.
  virtual void run_all(std::span<const std::function<void()>> tasks) {
    for (const auto& task : tasks) task();
  }
};

}  // namespace railio::detail
