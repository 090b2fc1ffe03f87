#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "control/fork.h"
#include "engine/base/errors.h"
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
#include "railio/events.h"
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
  void close() noexcept;
  /// In a forked child, the engine is its parent's. Its lock may be held for ever and its devices
  /// are in use, so nothing there may go past one of these.
  bool is_inherited() const { return fork_generation_ != control::fork_generation(); }
  /// Likewise, and for an engine that an exception has left half changed. Then this first waits
  /// until the engine has stopped, so its caller may free memory.
  bool is_defunct() { return is_inherited() || (monitor.has_failed() && await_stop()); }
  Status check_not_defunct();
  /// For a call from the application: the lock, unless the engine is defunct by the time it has it.
  class [[nodiscard]] CallLock {
   public:
    explicit CallLock(Core& core);
    explicit operator bool() const { return lock_.has_value(); }

   private:
    std::optional<Monitor::Lock> lock_;
  };
  CallLock enter() { return CallLock(*this); }
  /// Like is_defunct(), but it never waits, and so may be called with the lock. All work is final
  /// then.
  bool has_stopped() const { return is_inherited() || stopped_; }
  /// The outcome of what was under way.
  Error stop_error() const;
  /// For a destructor, whose `call` takes the lock by enter(). If it throws, the engine fails.
  template <class Call>
  void unless_defunct(Call call) noexcept {
    try {
      if (!is_inherited()) call();
    } catch (...) {
      monitor.fail(current_exception_text());
      await_stop();
    }
  }

  /// Has the outcome's watchers woken too if the engine fails.
  void remember_watched(const std::shared_ptr<Outcome>& outcome);
  /// An error once close() has begun, or the engine has failed.
  Status check_open() const;
  bool is_open() const { return !closing_; }

  /// Runs `work` on a helper thread without the lock, and then `then` with it.
  void offload(std::function<void()> work, std::function<void()> then = {},
               Executor::Kind kind = Executor::Kind::other);
  /// Work outside the lock that close() must wait for.
  void begin_errand() { ++errands_; }
  void end_errand() { --errands_; }

  /// Tells the application, for the conversations in both directions.
  void report_loss(PeerLost event);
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
  void wind_down();
  void release();
  /// Runs some of a worker's steps, and does its part if the engine fails meanwhile.
  template <class Steps>
  void drive(Worker& worker, Steps steps) noexcept {
    try {
      if (!monitor.has_failed()) steps();
    } catch (...) {
      monitor.fail(current_exception_text());
    }
    if (monitor.has_failed() && !stopped_) stop_after_failure(worker);
  }
  void stop_after_failure(Worker& worker) noexcept;
  bool await_stop() noexcept;
  void nap() const noexcept;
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

  // For a failure, in which no count above can be trusted.
  /// Each task that is with the executor holds a copy.
  const std::shared_ptr<int> task_token_ = std::make_shared<int>();
  std::atomic<std::size_t> workers_stopped_ = 0;
  std::atomic<bool> stopped_ = false;
  std::vector<std::weak_ptr<Outcome>> watched_;
};

}  // namespace railio::detail
