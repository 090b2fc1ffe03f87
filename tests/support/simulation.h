#pragma once

#include "tests/sim/world.h"
#include "tests/support/bed.h"

namespace railio::test {

/// A pairing in a simulated world, on `nics` NICs of one profile on each side.
struct Simulation {
  Simulation(const char* nic, std::size_t bytes, const Options& options = {},
             std::uint64_t seed = 1, std::size_t nics = 1)
      : world(seed),
        p(bed, {.bytes = bytes},
          world.add_engine("initiator", std::vector(nics, sim::profile(nic)), options),
          world.add_engine("target", std::vector(nics, sim::profile(nic)), options)) {}
  Simulation(const Simulation&) = delete;
  Simulation& operator=(const Simulation&) = delete;
  ~Simulation() {
    const std::vector<std::string> none;
    CHECK(world.fabric().violations() == none);
  }

  RailStats rail() const { return p.initiator.stats().rails.front(); }

  /// Only for its buffers.
  Bed bed{"tcp"};
  sim::World world;
  Pairing p;
};

}  // namespace railio::test
