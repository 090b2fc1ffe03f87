#include "tests/support/allocator.h"
#include "tests/support/bed.h"

namespace railio::test {
namespace {

TEST_CASE("a transfer allocates nothing for each piece, on either path", "[allocations]") {
  constexpr std::uint64_t pieces = 200'000;
  Bed bed(GENERATE("tcp", "plugin"));
  const Pairing p(bed, {.bytes = pieces * 64});
  std::vector<std::uint64_t> places(pieces);
  std::vector<std::uint64_t> sizes(pieces);
  for (std::uint64_t i = 0; i < pieces; ++i) {
    places[i] = (pieces - 1 - i) * 64;
    sizes[i] = 1 + i % 64;
  }
  const auto count = [&] {
    const std::uint64_t before = allocations;
    must(finish(p.session.write_pages({places, 1}, {places, 1}, 64)));
    must(finish(p.session.read_pages({places, 1}, {places, 1}, 16, 4)));
    must(finish(p.session.batch_write(places, places, sizes)));
    return allocations - before;
  };
  // The first round grows the lanes' rings and buffers.
  CHECK(count() > 0);
  CHECK(count() < 3 * pieces / 200);
  CHECK_SAME(p.remote[0].read(), p.local_model[0]);
}

}  // namespace
}  // namespace railio::test
