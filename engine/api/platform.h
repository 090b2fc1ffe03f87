#pragma once

#include "backends/builtin.h"
#include "control/network.h"
#include "engine/base/shared_memory.h"
#include "engine/disk/files.h"
#include "engine/paths/mapped/mapping_context.h"

namespace railio {
class IOEngine;
class Region;
}  // namespace railio

namespace railio::detail {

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
  std::shared_ptr<InProcessRegistry> in_process{};
  /// For the option `trace`.
  std::function<Result<Tracer>(std::string_view name)> load_tracer{};
  /// Without it, files are read and written by thread pools.
  Files::MakeQueue disk_queue{};
};

/// The real clock, threads, sockets and random numbers, with the built-in backends and runtimes.
Result<Platform> system_platform();

Result<IOEngine> create_engine(std::string_view name, const Options& options, Platform platform);
/// IOEngine::allocate(), for memory that has been allocated already.
Result<Region> register_shared(const IOEngine& engine, const SharedMemory& memory,
                               const RegionOptions& options);

}  // namespace railio::detail
