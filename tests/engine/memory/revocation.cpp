#include "engine/memory/region_table.h"
#include "tests/support/bare_runtime.h"

namespace railio::detail {
namespace {

using namespace test;

struct SlowUser final : RegionUser {
  void release_region(std::uint64_t /*region*/, const Error& /*why*/, Task done) override {
    released = std::move(done);
  }
  Task released;
};

TEST_CASE("a region closes once its users have let go and its gate is empty", "[unit]") {
  BareRuntime bare;
  Placement placement(bare.runtime, {});
  RegionTable regions(bare.runtime, placement);
  const auto region = std::make_shared<RegionState>();
  const auto user = std::make_shared<SlowUser>();
  bare([&] {
    regions.add(region);
    region->use->users.add(user);
  });
  // As a lane does: without the engine's lock.
  REQUIRE(must(regions.find(region->id))->gate.enter());

  bare([&] { regions.close(region); });
  CHECK(code_of(error_of(regions.find(region->id))) == ErrorCode::closed);
  const bool user_goes_first = GENERATE(true, false);
  user_goes_first ? bare(user->released) : region->gate.leave();
  bare.pass(Seconds(0.01));
  CHECK(!region->done());
  user_goes_first ? region->gate.leave() : bare(user->released);
  bare.pass(Seconds(0.01));
  CHECK(region->done());
}

TEST_CASE("a peer that misses a recall is fenced, and at once until it is heard from", "[unit]") {
  BareRuntime bare;
  int fences = 0;
  int done = 0;
  Recalls recalls(bare.runtime,
                  [&](Recalls::Kind /*kind*/, const Task& fenced) { ++fences, fenced(); });
  const auto start = [&](std::uint64_t id, bool always_waits = false) {
    bare([&] {
      recalls.start({Recalls::Kind::region, id},
                    {.done = [&] { ++done; }, .always_waits = always_waits});
    });
  };
  start(1);
  start(2);
  bare([&] { recalls.complete({Recalls::Kind::region, 1}); });
  bare.pass(Seconds(0.9));
  CHECK(std::pair(done, fences) == std::pair(1, 0));
  bare.pass(Seconds(0.2));
  CHECK(std::pair(done, fences) == std::pair(2, 1));
  start(3);
  start(4, true);
  CHECK(std::pair(done, fences) == std::pair(3, 2));
  recalls.heard_from_peer();
  start(5);
  bare([&] { recalls.complete_all(); });
  bare.pass(Seconds(2));
  CHECK(std::pair(done, fences) == std::pair(5, 2));
}

}  // namespace
}  // namespace railio::detail
