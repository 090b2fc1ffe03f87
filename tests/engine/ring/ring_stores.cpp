#include <random>

#include "engine/base/non_temporal_writer.h"
#include "engine/base/store_choice.h"
#include "tests/support/check.h"

namespace railio::test {
namespace {

using detail::StoreChoice;
using namespace std::chrono_literals;

TEST_CASE("a line stream writes its bytes and no others, however they are cut", "[unit]") {
  std::mt19937 random(7);
  Bytes source(2048);
  std::ranges::generate(source, [&] { return static_cast<std::byte>(1 + random() % 255); });
  for (std::size_t start = 0; start < 128; ++start) {
    for (const std::size_t longest : {1U, 40U, 64U, 130U, 700U}) {
      const std::size_t total = random() % (longest == 1 ? 200 : source.size());
      Bytes written(source.size() + 256);
      Bytes expected = written;
      detail::copy_bytes(ByteView(source).first(total), &expected[start]);
      {
        detail::NonTemporalWriter stream(&written[start]);
        for (ByteView rest = ByteView(source).first(total); !rest.empty();) {
          const std::size_t length = std::min<std::size_t>(random() % (longest + 1), rest.size());
          stream.append(rest.first(length));
          rest = rest.subspan(length);
        }
      }
      CAPTURE(start, longest, total);
      CHECK_SAME(written, expected);
    }
  }
}

struct TimedRing {
  /// Makes that many copies, which take the given times, and counts those that were streamed.
  int streamed_of(int copies, detail::Duration cached, detail::Duration streamed) {
    int count = 0;
    for (int i = 0; i < copies; ++i) {
      const bool streams = choice.streams();
      const detail::TimePoint start = std::exchange(now, now + (streams ? streamed : cached));
      choice.observe(64 << 10, start, now);
      count += streams ? 1 : 0;
    }
    return count;
  }

  StoreChoice choice;
  detail::TimePoint now;
};

TEST_CASE("a ring is streamed only while that clearly gains", "[unit]") {
  TimedRing ring;
  CHECK(ring.streamed_of(2000, 11us, 10us) < 40);
  CHECK(ring.streamed_of(2000, 20us, 10us) > 1700);
  CHECK(ring.streamed_of(2000, 20us, 10us) > 1960);
  CHECK(ring.streamed_of(2000, 8us, 10us) < 300);
}

TEST_CASE("the choice of stores is made anew soon after a pause", "[unit]") {
  TimedRing ring;
  ring.streamed_of(1100, 8us, 10us);
  ring.now += 1s;
  CHECK(ring.streamed_of(100, 20us, 10us) > 85);
}

TEST_CASE("one interrupted copy does not sway the choice of stores", "[unit]") {
  TimedRing ring;
  ring.streamed_of(1, 4ms, 4ms);
  CHECK(ring.streamed_of(15, 8us, 10us) == 2);
}

}  // namespace
}  // namespace railio::test
