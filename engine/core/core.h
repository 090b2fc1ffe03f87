#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "control/fork.h"
#include "engine/base/logger.h"
#include "engine/core/backends.h"
#include "engine/core/event_watch.h"
#include "engine/core/placement.h"
#include "engine/core/switchboard.h"
#include "engine/core/transfer_meter.h"
#include "engine/core/worker.h"
#include "engine/runtime/monitor.h"
#include "engine/runtime/platform.h"
#include "engine/runtime/timers.h"
#include "railio/stats.h"

namespace railio::detail {

class Channels;
class Gpus;
class Leases;
class NotificationManager;
class Peers;
class Regions;
class Server;
class Sessions;
class SlotStore;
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
  /// In a forked child, the engine is its parent's. Its lock may be held for ever and its devices
  /// are in use, so nothing there may go past one of these.
  bool is_inherited() const { return fork_generation_ != control::fork_generation(); }
  Status check_not_inherited() const;

  /// An error once close() has begun.
  Status check_open() const;
  bool is_open() const { return !closing_; }

  /// Runs `work` on a helper thread without the lock, and then `then` with it.
  void offload(std::function<void()> work, std::function<void()> then = {},
               Executor::Kind kind = Executor::Kind::other);
  /// Work outside the lock that close() must wait for.
  void begin_errand() { ++errands_; }
  void end_errand() { --errands_; }

  /// Peers are told the rails' present addresses, and failed lanes are tried again.
  void rail_is_back();
  /// A new lane's id, and the worker that will run it.
  LaneSpec place_lane(const BackendSlot& backend, Route route, bool initiator);

  // Fixed once the engine has started.
  const std::string name;
  const Options options;
  Platform platform;
  const Logger log;
  /// With the key even where a secret is set: then that is the key.
  control::Endpoint self;
  /// As `self` would be with nothing advertised.
  control::Address listening_at;
  std::vector<BackendSlot> backends;
  std::vector<std::unique_ptr<Worker>> workers;

  // With locks of their own.
  Monitor monitor;
  std::unique_ptr<Gpus> gpus;
  std::unique_ptr<SlotStore> slots;

  Placement placement;
  Timers timers;
  EventWatch gpu_events;
  Switchboard switchboard;
  Stats counters;
  TransferMeter meter;
  std::unique_ptr<NotificationManager> notifications;
  std::unique_ptr<Regions> regions;
  std::unique_ptr<Leases> leases;
  std::unique_ptr<Channels> channels;
  std::unique_ptr<Server> server;
  std::unique_ptr<Peers> peers;
  std::unique_ptr<Sessions> sessions;
  std::unique_ptr<Transfers> transfers;

 private:
  Status start();
  Status listen();
  Status start_workers();
  /// It may block.
  control::Introduction introduce() const;
  void introduce_anew();
  void release();
  void defer(Seconds delay, std::function<void()> task);

  const unsigned fork_generation_ = control::fork_generation();
  BackendContext context_;
  /// The ports that backends passed over, and why, for those that are out of order.
  std::vector<std::string> skipped_;
  std::vector<std::string> faults_;
  std::size_t introductions_due_ = 0;
  bool closing_ = false;
  std::size_t errands_ = 0;
  std::uint64_t last_lane_ = 0;
  std::mutex close_mutex_;
  std::atomic<bool> stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace railio::detail
