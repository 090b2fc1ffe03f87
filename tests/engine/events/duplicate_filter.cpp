#include "engine/events/duplicate_filter.h"

#include <set>

#include "tests/support/check.h"

namespace railio::test {
namespace {

TEST_CASE("seen numbers agree with a set, and shrink to one range", "[unit]") {
  std::mt19937_64 random(5);
  detail::SeenNumbers seen;
  std::set<std::uint64_t> model;
  while (model.size() < 300) {
    const std::uint64_t number = 1 + random() % 300;
    REQUIRE(seen.insert(number) == model.insert(number).second);
  }
  CHECK(seen.ranges() == 1);
  CHECK((seen.insert(~std::uint64_t{0}) && !seen.insert(~std::uint64_t{0}) && seen.insert(0)));
}

}  // namespace
}  // namespace railio::test
