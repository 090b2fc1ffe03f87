#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "engine/base/logger.h"
#include "engine/core/backends.h"
#include "engine/core/switchboard.h"
#include "engine/core/worker.h"
#include "engine/packed/pools.h"
#include "engine/runtime/monitor.h"
#include "engine/runtime/platform.h"
#include "engine/runtime/timers.h"
#include "railio/stats.h"

namespace railio::detail {

class Gpus;
class NotificationManager;
class Peers;
class Regions;
class Server;
class Sessions;
class Transfers;

/// One engine: its parts, the lock that guards them, and their start and end. The parts reach each
/// other through it. Unless a call says otherwise, it needs the lock.
class Core {
 public:
  static Result<std::shared_ptr<Core>> create(std::string_view name, const Options& options,
                                              Platform platform);
  Core(std::string_view engine_name, Options resolved, Platform host_platform);
  ~Core();

  // Without the lock.
  Monitor::Lock lock() { return Monitor::Lock(monitor); }
  TimePoint now() const { return platform.clock->now(); }
  bool wait(const Condition& condition, Seconds timeout);
  bool step();
  void close();

  /// An error once close() has begun.
  Status check_open() const;
  bool is_open() const { return !closing_; }
  Stats stats() const;

  /// Runs `work` on a helper thread without the lock, and then `then` with it.
  void offload(std::function<void()> work, std::function<void()> then = {});
  /// Work outside the lock that close() must wait for.
  void begin_errand() { ++errands_; }
  void end_errand() { --errands_; }

  /// A new lane's id, and the worker that will run it.
  LaneSpec place_lane(Route route, bool initiator);

  // Fixed once the engine has started.
  const std::string name;
  const Options options;
  Platform platform;
  const Logger log;
  /// With the key even where a secret is set: then that is the key.
  control::Endpoint self;
  std::vector<BackendSlot> backends;
  std::vector<std::unique_ptr<Worker>> workers;

  // With locks of their own.
  Monitor monitor;
  std::unique_ptr<BufferPool> buffers;
  std::unique_ptr<Gpus> gpus;

  Timers timers;
  Switchboard switchboard;
  Stats counters;
  std::unique_ptr<NotificationManager> notifications;
  std::unique_ptr<Regions> regions;
  std::unique_ptr<Server> server;
  std::unique_ptr<Peers> peers;
  std::unique_ptr<Sessions> sessions;
  std::unique_ptr<Transfers> transfers;

 private:
  Status start();
  Status listen();
  Status start_workers();
  void release();

  BackendContext context_;
  bool closing_ = false;
  std::size_t errands_ = 0;
  std::uint64_t last_lane_ = 0;
  std::mutex close_mutex_;
  std::atomic<bool> stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace railio::detail
