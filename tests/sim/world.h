#pragma once

#include <deque>
#include <memory>
#include <random>
#include <vector>

#include "engine/api/platform.h"
#include "railio/engine.h"
#include "tests/sim/fabric.h"
#include "tests/sim/pipes.h"

namespace railio::sim {

/// Whole engines on one thread, from one seed: their clock, helper tasks, control links and NICs
/// are all simulated. A call that waits turns the world until it can return.
///
/// Engines are hosts of the fabric, in the order in which they were added.
class World {
 public:
  struct Delays {
    /// Before a helper task, such as making or destroying a queue pair, has its effect.
    detail::Duration helper{};
    /// One way, on a TCP connection.
    detail::Duration network{};
  };

  World(std::uint64_t seed, Delays delays);
  explicit World(std::uint64_t seed) : World(seed, {}) {}
  ~World();

  /// What becomes of a disk's request: how long it takes, and its errno or 0.
  using DiskFate = std::pair<detail::Duration, int>;
  /// Without this, every request is carried out at once.
  std::function<DiskFate()> disk_fate;

  Fabric& fabric() { return fabric_; }
  Pipes& pipes() { return pipes_; }
  detail::TimePoint now() const { return now_; }
  Seconds elapsed() const { return now_ - start; }

  /// It packs only if `options.packing` is given, as true or as nothing.
  IOEngine add_engine(std::string_view name, const std::vector<Profile>& nics,
                      Options options = {});
  /// A frozen engine takes no steps but those of its own waits. Its NICs go on.
  void freeze(const IOEngine& engine, bool frozen);
  /// As if its process had been killed.
  void crash(const IOEngine& engine);
  /// Thaws and closes them all.
  void close_engines();

  /// Gives everything one step, and says whether anything had work. If not, the clock moves on to
  /// what is due next, or to `until`.
  bool turn(detail::TimePoint until) { return turn(until, nullptr); }
  void run_for(Seconds time);

 private:
  static constexpr detail::TimePoint start{std::chrono::hours(1)};

  class Process;

  Process& process_of(const IOEngine& engine);
  bool turn(detail::TimePoint until, const Process* waiter);

  const Delays delays_;
  detail::TimePoint now_ = start;
  std::mt19937_64 random_;
  Fabric fabric_;
  Pipes pipes_;
  std::vector<std::shared_ptr<Process>> processes_;
  std::deque<IOEngine> engines_;
  unsigned idle_turns_ = 0;
};

}  // namespace railio::sim
