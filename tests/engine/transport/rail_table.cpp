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

TEST_CASE("a rail that is newer than some memory's costs does not serve it yet", "[unit]") {
  RouteConstraints constraints{.rails = {0b111, 0b110}};
  constraints.add_costs({{5}, {0, 0, 0}});
  CHECK(constraints.rails == BothSides<RailSet>{0b1, 0b110});
}

}  // namespace
}  // namespace railio::detail
