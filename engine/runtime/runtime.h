#pragma once

#include "control/crypto.h"
#include "engine/base/unique_fd.h"
#include "engine/runtime/logger.h"
#include "engine/runtime/outcome.h"
#include "engine/runtime/threads.h"
#include "engine/runtime/timers.h"
#include "railio/stats.h"

namespace railio::detail {

/// What all parts of an engine stand on: its lock, clock, timers, helper threads, options and log.
/// It knows none of those parts, so a unit test needs only this.
class Runtime : public Monitor {
  Options options_;

 public:
  Runtime(std::string_view engine_name, Options resolved, std::shared_ptr<Clock> engine_clock,
          std::shared_ptr<Executor> executor, control::Random random_numbers);

  TimePoint now() const { return clock->now(); }
  /// Like Monitor::wait(), and what the engine has logged and sent by then is out when it returns.
  bool wait(WaitQueue& queue, const Condition& ready, TimePoint deadline = never);
  void flush_output();
  bool step() { return !is_inherited() && try_step(); }

  /// Runs `work` on a helper thread without the lock, and afterwards `then` with it.
  void offload(Task work, Task then = {}, Executor::Kind kind = Executor::Kind::other);
  /// For a worker, without the lock: starts work that uses nothing of the engine, and never throws.
  void run_beside(Task work) { executor_->post(Executor::Kind::copying, std::move(work)); }

  /// An error once closing has begun, or the engine has failed.
  Status check_open() const;
  bool is_open() const { return !*closing_; }

  /// In a forked child, the engine is its parent's. Its lock may be held for ever and its devices
  /// are in use, so nothing there may go past one of these.
  bool is_inherited() const { return fork_generation_ != fork_generation(); }
  /// Likewise, and for an engine that an exception has left half changed. Then this first waits
  /// until the engine has stopped, so its caller may free memory.
  bool is_defunct() { return is_inherited() || (has_failed() && await_stop()); }
  Status check_not_defunct() { return is_defunct() ? defunct_error() : Status(); }
  /// Like is_defunct(), but it never waits. All work is final then.
  bool has_stopped() const { return is_inherited() || stopped_; }
  /// The outcome of the work that was under way in a defunct engine.
  Error stop_error() const;

  /// For a call from the application: runs `call` under the lock, unless the engine is defunct.
  template <class Call>
  bool enter(Call call) {
    const auto unless_failed = [&] { return !has_failed() && (call(), true); };
    return !is_inherited() && (locked(unless_failed) || !await_stop());
  }
  /// The same for a call that gives a value, with the value for a defunct engine.
  template <class Call, class Value = std::invoke_result_t<Call>>
  Value query(Call call, std::type_identity_t<Value> otherwise = {}) {
    enter([&] { otherwise = call(); });
    return otherwise;
  }
  /// The same for a call that gives a Result.
  template <class Call>
  auto attempt(Call call) -> decltype(call()) {
    std::optional<decltype(call())> result;
    if (!enter([&] { result.emplace(call()); })) return defunct_error();
    return std::move(*result);
  }
  /// For a destructor. If `call` throws, the engine fails.
  template <class Call>
  void without_throwing(Call call) noexcept {
    try {
      if (!is_inherited()) call();
    } catch (...) {
      mark_failed(current_exception_text());
      await_stop();
    }
  }

  const std::string name;
  const Options& options = options_;
  const std::shared_ptr<Clock> clock;
  const control::Random random;
  /// Tells this engine from all others, and from itself after a restart.
  const std::uint64_t incarnation;
  SerialQueue log_output{*this};
  SerialQueue control_output{*this};
  const Logger log{name, *options.log_level, log_output};

  Timers timers{*clock, [this] { wake(); }};
  /// Only for reports. No decision reads them.
  Guarded<Stats> counters;
  /// A closing engine first waits for the end of what its peers have to hear of: regions, leases,
  /// channels, mappings and outbound peers. It then hangs up, and waits for the rest.
  WaitGroup resources;
  WaitGroup background;

 protected:
  /// Before any thread starts, for the option `workers` when it was not given.
  void set_default_workers(unsigned count) { options_.workers = Options::Number::defaulted(count); }
  /// For a failed engine, in which `background` cannot be trusted.
  void await_helpers() const noexcept;

  std::shared_ptr<Executor> executor_;
  Guarded<bool> closing_{false};
  /// A failed engine has stopped; any engine is ending its threads.
  std::atomic<bool> stopped_ = false;
  std::atomic<bool> releasing_ = false;

 private:
  tl::unexpected<Error> defunct_error() const;
  bool await_stop() noexcept;
  void nap() const noexcept { clock->sleep(-1, now() + std::chrono::microseconds(100)); }

  const unsigned fork_generation_ = fork_generation();
  /// Each task that is with the executor holds a copy.
  const std::shared_ptr<int> task_token_ = std::make_shared<int>();
};

}  // namespace railio::detail
