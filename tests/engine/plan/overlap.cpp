// The checks for overlap and for scopes, against models that mark each byte.
#include "engine/plan/planner.h"

#include "engine/lease/token_history.h"
#include "engine/plan/scope_set.h"
#include "tests/support/check.h"

namespace railio::test {
namespace {

using namespace detail;
using Numbers = std::vector<std::uint64_t>;

constexpr std::uint64_t region_size = 1 << 14;

/// Small layouts with no regard for overlap, about half of which have some.
class CarelessCalls {
 public:
  explicit CarelessCalls(std::uint64_t seed) : random_(seed) {
    for (std::uint64_t pairs = 1 + below(3); pairs > 0; --pairs) {
      const auto place = [&] { return below(2) == 0 ? below(4) * region_size : below(8) * 4; };
      bounds.push_back({{region_size, region_size}, {}, 0, {place(), place()}});
    }
  }

  Plan next() { return must(below(4) == 0 ? batch() : pages()); }

  Result<Plan> pages() {
    const std::uint64_t count = 1 + below(4);
    const Numbers rows = several(below(3), 3, 1);
    const Numbers sizes = several(below(2) == 0 ? 1 : bounds.size(), 4, 1);
    BothSides<std::array<Numbers, 4>> sides;
    for (auto& [indices, stride, offset, row_stride] : sides) {
      indices = several(count, 12);
      stride = steps(below(2) == 0 ? 1 : bounds.size());
      offset = several(below(2) == 0 ? 1 : bounds.size(), 16);
      row_stride = steps(below(4) == 0 ? 0 : rows.size());
    }
    const auto of = [&](Side side) {
      return Pages{sides[side][0], sides[side][1], sides[side][2], sides[side][3]};
    };
    return plan_pages(bounds, of(local_side), of(remote_side), sizes,
                      rows.empty() ? Numbers{1} : rows, {});
  }

  std::vector<PairBounds> bounds;

 private:
  std::uint64_t below(std::uint64_t limit) { return random_() % limit; }

  Numbers several(std::size_t count, std::uint64_t limit, std::uint64_t least = 0) {
    Numbers numbers(count);
    for (std::uint64_t& number : numbers) number = least + below(limit);
    return numbers;
  }

  Numbers steps(std::size_t count) {
    Numbers numbers(count);
    for (std::uint64_t& number : numbers) number = (1U << below(9)) + below(3) - 1;
    return numbers;
  }

  Result<Plan> batch() {
    const std::uint64_t count = 1 + below(below(2) == 0 ? 4 : 120);
    Numbers pairs = several(count, bounds.size());
    if (below(2) == 0) std::ranges::sort(pairs);
    const std::uint64_t reach = std::min(region_size - 16, 4 * count * count);
    const Numbers sizes = below(2) == 0 ? several(count, 9) : Numbers(count, 1 + below(8));
    const Numbers local = several(count, reach);
    return plan_batch(bounds, local, several(count, reach), sizes,
                      below(2) == 0 ? std::optional<Integers>(pairs) : std::nullopt);
  }

  std::mt19937_64 random_;
};

Slice whole_side(const Plan& plan, Side side) {
  Slice slice;
  if (plan.bytes > 0) slice.assign(plan, {0, plan.bytes}, side);
  return slice;
}

/// With its repeats. `start` gives where a pair's region begins.
Numbers bytes_of(const Slice& slice, const std::function<std::uint64_t(std::uint64_t)>& start) {
  Numbers bytes;
  for (Runs runs(slice); runs.left() > 0;) {
    const Run run = runs.next(1);
    bytes.push_back(start(run.region) + run.start);
  }
  std::ranges::sort(bytes);
  return bytes;
}

TEST_CASE("a plan is refused exactly if it writes a byte twice, or one that it reads", "[unit]") {
  std::array<int, 2> verdicts{};
  for (std::uint64_t seed = 0; seed < 6000; ++seed) {
    CarelessCalls calls(seed);
    const Plan plan = calls.next();
    const Side to = seed % 2 == 0 ? local_side : remote_side;
    const bool one_engine = seed % 3 == 0;
    const auto addresses = [&](Side side) {
      return bytes_of(whole_side(plan, side),
                      [&](auto pair) { return calls.bounds[pair].address[side]; });
    };
    const Numbers written = addresses(to);
    const Numbers read =
        one_engine ? addresses(to == local_side ? remote_side : local_side) : Numbers();
    const bool overlaps = std::ranges::adjacent_find(written) != written.end() ||
                          std::ranges::any_of(read, [&](auto byte) {
                            return std::ranges::binary_search(written, byte);
                          });
    const Status checked = check_overlap(calls.bounds, plan, to, one_engine);
    if (checked.has_value() == overlaps) FAIL("seed " << seed << ": " << describe(checked));
    ++verdicts[overlaps ? 1 : 0];
  }
  CHECK(std::ranges::min(verdicts) > 1000);
}

TEST_CASE("a slice passes a scope exactly if each of its bytes is within it", "[unit]") {
  std::array<int, 2> verdicts{};
  const auto start = [](std::uint64_t pair) { return pair * region_size; };
  for (std::uint64_t seed = 0; seed < 1500; ++seed) {
    CarelessCalls calls(seed);
    const Slice lent = whole_side(must(calls.pages()), local_side);
    Bytes layout;
    lent.encode(layout);
    const ScopeSet scope = must(ScopeSet::decode(layout));
    const Numbers within = bytes_of(lent, start);
    std::vector<Slice> tries(6, lent);
    tries[1].indices.back() += 1;
    tries[2].segments.back().base += 1;
    tries[3].segments.front().stride += 1;
    tries[4].segments.front().row_stride[0] += 1;
    tries[5] = whole_side(calls.next(), remote_side);
    for (const Slice& slice : tries) {
      const bool is_within = std::ranges::all_of(bytes_of(slice, start), [&](auto byte) {
        return std::ranges::binary_search(within, byte);
      });
      if (scope.first_outside(slice).has_value() == is_within) FAIL("seed " << seed);
      ++verdicts[is_within ? 1 : 0];
    }
  }
  CHECK(std::ranges::min(verdicts) > 1000);
}

TEST_CASE("one shared byte is found among many pieces of any size, however far apart", "[unit]") {
  std::mt19937_64 random(1);
  const std::vector<PairBounds> vast = {{{~0UL, ~0UL}}};
  for (unsigned scale = 0; scale < 52; ++scale) {
    Numbers starts;
    Numbers sizes;
    for (std::uint64_t count = 2 + random() % 1000, end = 0; count > 0; --count) {
      const auto place = static_cast<std::ptrdiff_t>(random() % (starts.size() + 1));
      const std::uint64_t size = 1 + random() % (1UL << scale);
      starts.insert(starts.begin() + place, std::exchange(end, end + size));
      sizes.insert(sizes.begin() + place, size);
    }
    const auto check = [&] {
      return check_overlap(vast, must(plan_batch(vast, starts, starts, sizes, {})), remote_side,
                           false);
    };
    CHECK_OK(check());
    ++sizes[starts[0] < starts[1] ? 0 : 1];
    CHECK_ERROR(invalid_argument, "overlaps", check());
  }
}

TEST_CASE("more irregular pieces than can be checked are refused", "[unit]") {
  const std::vector<PairBounds> vast = {{{1UL << 40, 1UL << 40}}};
  const Numbers indices{0, 1, 2};
  // Rows of different pages alternate, and no two meet.
  const Pages pages{indices, 4, 0, 3};
  CHECK_OK(
      check_overlap(vast, must(plan_pages(vast, pages, pages, 1, 1000, {})), remote_side, false));
  CHECK_ERROR(exhausted, "allow_overlap",
              check_overlap(vast, must(plan_pages(vast, pages, pages, 1, 1 << 30, {})), remote_side,
                            false));
}

TEST_CASE("the token history has the latest tokens, and no more than twice as many", "[unit]") {
  TokenHistory history(1000);
  const auto id = [](std::uint64_t i) { return i * 0x9e3779b97f4a7c15U; };
  for (std::uint64_t i = 2000; i < 7000; ++i) {
    history.insert(id(i));
    const bool is_right = history.contains(id(std::max(i - 999, 2000UL))) &&
                          !history.contains(id(i - 2000)) && !history.contains(id(i + 1));
    if (!is_right) FAIL("after token " << i);
  }
  CHECK(history.contains(id(6999)));
}

}  // namespace
}  // namespace railio::test
