#include "engine/memory/host_copy.h"

#include <numeric>
#include <random>

#include "engine/plan/runs.h"
#include "tests/support/check.h"

namespace railio::detail {
namespace {

using namespace test;

/// Shuffled pages of several shapes, which together have at least `length` bytes after `skip`.
struct Scattered {
  Scattered(std::uint64_t length, std::mt19937_64& random) {
    slice.length = length;
    std::uint64_t total = 0;
    std::uint64_t extent = 0;
    while (total < slice.skip + length) {
      Segment& segment = slice.segments.emplace_back();
      segment.size = 1 + random() % (2U << random() % 15);
      segment.dimensions = random() % 2;
      segment.rows[0] = 1 + random() % 4;
      segment.row_stride[0] = segment.size + random() % 3;
      segment.page_bytes = segment.size * (segment.dimensions > 0 ? segment.rows[0] : 1);
      segment.stride = page_extent(segment).value() + random() % 2;
      segment.first = static_cast<unsigned>(slice.indices.size());
      segment.count = 1 + random() % 40;
      segment.begin = std::exchange(total, total + segment.page_bytes * segment.count);
      segment.base = std::exchange(extent, extent + segment.stride * segment.count);
      slice.indices.resize(segment.first + segment.count);
      const auto own = std::span(slice.indices).subspan(segment.first);
      std::iota(own.begin(), own.end(), 0);
      std::ranges::shuffle(own, random);
      if (segment.first == 0) slice.skip = random() % segment.page_bytes;
    }
    memory = random_bytes(extent, random());
    for (Segment& segment : slice.segments)
      segment.base += reinterpret_cast<std::uintptr_t>(memory.data());
  }

  /// Calls `visit` with the offset and the length of each run.
  void walk(const auto& visit) const {
    for (Runs runs(slice); runs.left() > 0;) {
      const Run run = runs.next(runs.left());
      visit(run.start - reinterpret_cast<std::uintptr_t>(memory.data()), run.length);
    }
  }

  Slice slice;
  Bytes memory;
};

TEST_CASE("two threads copy any two layouts in parts, and touch nothing else", "[unit]") {
  const bool may_vanish = GENERATE(false, true);
  std::mt19937_64 random(GENERATE(range(0, 8)));
  const std::uint64_t length = 1 + random() % (8 * HostCopy::part_bytes);
  const Scattered from(length, random);
  const Scattered to(length, random);
  Bytes stream;
  from.walk([&](std::size_t at, std::size_t bytes) {
    stream.insert(stream.end(), &from.memory[at], &from.memory[at] + bytes);
  });
  Bytes expected = to.memory;
  const std::byte* next = stream.data();
  to.walk([&](std::size_t at, std::size_t bytes) {
    std::copy_n(std::exchange(next, next + bytes), bytes, &expected[at]);
  });

  HostCopy copy(from.slice, to.slice, may_vanish);
  const auto work = [&] {
    while (copy.copy_part()) {
    }
  };
  {
    const std::jthread other(work);
    work();
  }
  REQUIRE(copy.has_ended());
  CHECK_OK(copy.status());
  CHECK_SAME(to.memory, expected);
}

TEST_CASE("a host copy that is stopped takes no further part", "[unit]") {
  std::mt19937_64 random(GENERATE(1));
  const Scattered from(3 * HostCopy::part_bytes, random);
  const Scattered to(3 * HostCopy::part_bytes, random);
  HostCopy copy(from.slice, to.slice, false);
  REQUIRE((copy.copy_part() && !copy.has_ended()));
  copy.stop();
  const Bytes before = to.memory;
  CHECK((copy.has_ended() && !copy.copy_part()));
  CHECK_SAME(to.memory, before);
}

}  // namespace
}  // namespace railio::detail
