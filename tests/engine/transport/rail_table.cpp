#include "engine/routing/routing.h"
#include "tests/support/bare_runtime.h"

namespace railio::detail {
namespace {

using namespace test;

TEST_CASE("a rail keeps its id and its place while the table grows", "[unit]") {
  RailTable rails;
  CHECK(must(rails.add({"first"})) == 0);
  const Rail* const first = &rails[0];
  const RailSet earlier = first_rails(rails.size());
  for (RailId id = 1; id < limits::rails; ++id) CHECK(must(rails.add({"later"})) == id);
  CHECK(&rails[0] == first);
  CHECK(first->info.name == "first");
  CHECK(!has_rail(earlier, 1));
  CHECK(has_rail(first_rails(rails.size()), limits::rails - 1));
  CHECK(!rails.add({"one too many"}));
}

TEST_CASE("costs that are older than a rail are extended to it", "[unit]") {
  RouteConstraints constraints{.rails = {0b111, 0b10}};
  constraints.add_costs({{5}, {}});
  const PairCosts& costs = constraints.costs.at(0);
  CHECK(costs.local.at(0) == 5);
  CHECK(costs.local.at(2) == 0);
  CHECK(costs.remote.at(1) == 0);
}

}  // namespace
}  // namespace railio::detail
