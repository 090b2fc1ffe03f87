#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "engine/runtime/platform.h"
#include "railio/engine.h"
#include "tests/sim/fabric.h"

namespace railio::sim {

/// Whole engines on one thread, from one seed: their clock, helper tasks, control links and NICs
/// are all simulated. A call that waits turns the world until it can return.
class World {
 public:
  explicit World(std::uint64_t seed);
  ~World();

  Fabric& fabric() { return fabric_; }
  detail::TimePoint now() const { return now_; }

  IOEngine add_engine(std::string_view name, const std::vector<Profile>& nics,
                      Options options = {});
  /// A frozen engine takes no steps but those of its own waits.
  void freeze(const IOEngine& engine, bool frozen);

  /// Both ends see their stream end.
  void break_newest_connection();

  /// Gives everything one step, and moves the clock towards `until` if nothing had work.
  void turn(detail::TimePoint until);
  void run_for(Seconds time);

 private:
  class Services;
  struct Member {
    IOEngine engine;
    bool frozen = false;
  };

  Fabric fabric_;
  detail::TimePoint now_{std::chrono::hours(1)};
  std::shared_ptr<Services> services_;
  std::deque<Member> members_;
};

}  // namespace railio::sim
