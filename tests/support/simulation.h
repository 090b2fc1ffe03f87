#pragma once

#include "tests/sim/world.h"
#include "tests/support/bed.h"

namespace railio::test {

/// A pairing in a simulated world, in which the initiator is host 0 and the target host 1.
struct Simulation {
  Simulation(const char* nic, std::size_t bytes, const Options& options = {},
             std::uint64_t seed = 1, std::size_t nics = 1)
      : Simulation(std::vector(nics, sim::profile(nic)), std::vector(nics, sim::profile(nic)),
                   options, bytes, seed) {}
  Simulation(const std::vector<sim::Profile>& near, const std::vector<sim::Profile>& far,
             const Options& options, std::size_t bytes = 1 << 20, std::uint64_t seed = 1)
      : world(seed),
        initiator(world.add_engine("initiator", near, options)),
        p(bed, {.bytes = bytes}, initiator, world.add_engine("target", far, options)) {
    world.run_for(Seconds(0.001));
    world.fabric().reset_traffic();
  }
  Simulation(const Simulation&) = delete;
  Simulation& operator=(const Simulation&) = delete;
  ~Simulation() {
    const std::vector<std::string> none;
    CHECK(world.fabric().violations() == none);
  }

  std::string settled() {
    world.run_for(Seconds(0.1));
    return p.session.explain();
  }
  RailStats rail() const { return p.initiator.stats().rails.front(); }

  /// Only for its buffers.
  Bed bed{"tcp"};
  sim::World world;
  IOEngine initiator;
  Pairing p;
};

}  // namespace railio::test
