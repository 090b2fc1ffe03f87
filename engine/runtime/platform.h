#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "control/crypto.h"
#include "control/network.h"
#include "engine/base/time.h"
#include "railio/backend.h"
#include "topology/machine.h"

namespace railio {
class IOEngine;
}

namespace railio::detail {

class Neighbours;

/// Time, and the ways of letting it pass. Safe from any thread.
class Clock {
 public:
  virtual ~Clock() = default;
  virtual TimePoint now() = 0;
  /// Returns once `fd` is readable or `until` has come, or sooner.
  virtual void sleep(int fd, TimePoint until) = 0;
  /// A breath between two rounds of polling.
  virtual void pause() = 0;
};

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

/// A profiler's ranges, which may end on another thread than they start on.
struct Tracer {
  std::uint64_t (*start)(const char* name) = nullptr;
  void (*stop)(std::uint64_t range) = nullptr;
};

/// Everything outside an engine. A simulation gives its own.
struct Platform {
  std::shared_ptr<Clock> clock;
  std::shared_ptr<Executor> executor;
  std::shared_ptr<control::Network> network;
  control::Random random;
  /// In order of preference.
  std::vector<BackendFactory> backends;
  /// The GPU runtimes that the process has loaded by now.
  std::function<std::vector<std::shared_ptr<GpuRuntime>>()> gpu_runtimes;
  std::function<topology::Expected<topology::Machine>()> machine;
  std::function<std::vector<int>(const void* address, std::size_t size)> nodes_of_pages;
  /// The engines of this process share it. Without it, each is taken to be alone in its own.
  std::shared_ptr<Neighbours> neighbours{};
  /// For the option `trace`.
  std::function<Result<Tracer>(std::string_view name)> load_tracer{};
};

/// The real clock, threads, sockets and random numbers, with the built-in backends and runtimes.
Result<Platform> system_platform();

/// Defined in backends/builtin.cpp, the one file that lists them.
void add_builtins(Platform& platform);

Result<IOEngine> create_engine(std::string_view name, const Options& options, Platform platform);

}  // namespace railio::detail
