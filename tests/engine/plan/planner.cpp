#include <deque>

#include "engine/plan/request_builder.h"
#include "tests/support/check.h"
#include "tests/support/layouts.h"

namespace railio::test {
namespace {

using namespace detail;

constexpr std::uint64_t region_bytes = 300'000;
const std::vector<PairBounds> bounds = {{{region_bytes, region_bytes}, {}, 0},
                                        {{region_bytes, region_bytes}, {}, 0},
                                        {{region_bytes, region_bytes}, {}, 7}};

/// A byte stream's places, with all that touch merged: the same however it was cut.
class Trail {
 public:
  void add(std::uint64_t region, std::uint64_t start, std::uint64_t length) {
    if (length == 0) return;
    if (!runs_.empty() && runs_.back()[0] == region && runs_.back()[1] + runs_.back()[2] == start) {
      runs_.back()[2] += length;
    } else {
      runs_.push_back({region, start, length});
    }
  }
  std::size_t size() const { return runs_.size(); }
  bool operator==(const Trail&) const = default;

 private:
  std::vector<std::array<std::uint64_t, 3>> runs_;
};

BothSides<Trail> trails_of(const RandomCall& call) {
  BothSides<Trail> trails;
  for (const Piece& piece : call.pieces()) {
    trails[local_side].add(piece.pair, piece.local, piece.size);
    trails[remote_side].add(piece.pair, piece.remote, piece.size);
  }
  return trails;
}

std::vector<Range> chunks_of(const Plan& plan, std::uint64_t most, SliceUse use = SliceUse::frame) {
  std::vector<Range> chunks;
  for (std::uint64_t at = 0; at < plan.bytes; at = chunks.back().end) {
    const Range chunk = chunks.emplace_back(cut(plan, at, most, use));
    REQUIRE(
        (chunk.begin == at && chunk.size() > 0 && chunk.size() <= most && chunk.end <= plan.bytes));
  }
  return chunks;
}

TEST_CASE("chunks cover a call's pieces exactly, through the wire format too", "[unit]") {
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    std::mt19937_64 random(seed);
    const RandomCall call(random, bounds.size(), region_bytes);
    const Plan plan = must(call.plan(bounds));
    BothSides<Trail> walked;
    const SliceUse use = seed % 2 == 0 ? SliceUse::frame : SliceUse::mapped;
    for (const Range chunk :
         chunks_of(plan, std::array{1001U, 16'385U, 1U << 20U}[seed % 3], use)) {
      for (const Side side : {local_side, remote_side}) {
        Slice made;
        made.assign(plan, chunk, side);
        Bytes wire;
        made.encode(wire);
        Slice slice;
        must(slice.decode(wire, chunk.size(), use));
        REQUIRE(std::ranges::all_of(slice.segments, [&](const Segment& s) {
          return Slice::Reach(slice)(s).at_most(region_bytes) &&
                 bounds[s.region].memory_class == bounds[slice.segments[0].region].memory_class;
        }));
        for (Runs runs(slice); runs.left() > 0;) {
          const detail::Run run = runs.next(1 + random() % 5000);
          walked[side].add(run.region, run.start, run.length);
        }
      }
    }
    REQUIRE((walked == trails_of(call)));
  }
}

TEST_CASE("work requests cover the pieces exactly, within every limit and key", "[unit]") {
  for (std::uint64_t seed = 1000; seed < 1200; ++seed) {
    CAPTURE(seed);
    std::mt19937_64 random(seed);
    const RandomCall call(random, bounds.size(), region_bytes);
    const Plan plan = must(call.plan(bounds));
    // An address tells its pair, and a key its span. The two sides' seams differ.
    BothSides<std::deque<KeyTable>> tables;
    BothSides<std::vector<const KeyTable*>> pointers;
    for (const Side side : {local_side, remote_side}) {
      for (std::uint64_t pair = 0; pair < bounds.size(); ++pair) {
        RailKeys keys{pair << 32U, random() % 4096, 4096 * (1 + random() % 100), {}};
        while (!covers(keys, region_bytes))
          keys.keys.push_back(static_cast<std::uint32_t>(keys.keys.size()));
        tables[side].emplace_back().add(1, {&keys, 1}, region_bytes);
      }
      for (const auto& table : tables[side]) pointers[side].push_back(&table);
    }
    BothSides<Trail> walked;
    bool sound = true;
    const auto add = [&](Side side, const GatherEntry& entry) {
      const RailKeys& keys = tables[side][entry.address >> 32U][0];
      const std::uint64_t start = entry.address - keys.address;
      sound &= entry.length > 0 && (keys.phase + start) / keys.span == entry.key &&
               (keys.phase + start + entry.length - 1) / keys.span == entry.key;
      walked[side].add(entry.address >> 32U, start, entry.length);
    };
    const auto max_bytes = static_cast<std::uint32_t>(256 + random() % 100'000);
    std::vector<GatherEntry> entries(1 + random() % 5);
    RequestBuilder builder;
    for (const Range chunk : chunks_of(plan, 1024 + random() % 200'000)) {
      builder.start(plan, chunk, {PairKeys{pointers[0], 0}, PairKeys{pointers[1], 0}}, max_bytes);
      while (!builder.done()) {
        WorkRequest request;
        const std::uint32_t bytes = builder.next(request, entries);
        add(remote_side, {request.remote_address, bytes, request.remote_key});
        std::uint32_t gathered = 0;
        for (const GatherEntry& entry : request.local) {
          add(local_side, entry);
          gathered += entry.length;
        }
        sound &= gathered == bytes && bytes <= max_bytes;
      }
    }
    REQUIRE(sound);
    REQUIRE((walked == trails_of(call)));
  }
}

TEST_CASE("pieces that touch are merged, and scattered local ones are gathered", "[unit]") {
  const auto requests = [](const Result<Plan>& planned, std::size_t entry_count) {
    const Plan plan = must(planned);
    KeyTable table;
    table.add(1, std::vector<RailKeys>{{0, 0, region_bytes, {1}}}, region_bytes);
    const std::array<const KeyTable*, 1> tables = {&table};
    std::vector<GatherEntry> entries(entry_count);
    RequestBuilder builder;
    builder.start(plan, cut(plan, 0, plan.bytes), {PairKeys{tables, 0}, PairKeys{tables, 0}},
                  1U << 30U);
    std::vector<std::size_t> shape;
    for (WorkRequest request; !builder.done(); shape.push_back(request.local.size()))
      builder.next(request, entries);
    return shape;
  };
  using Shape = std::vector<std::size_t>;
  const auto one = std::span(bounds).first(1);
  CHECK(requests(plan_pages(one, {{4, 5, 6}, 256}, {{1, 2, 3}, 256}, 64, 4, {}), 4) == Shape{1});
  CHECK(requests(plan_batch(one, {0, 10, 13}, {50, 60, 63}, {10, 3, 99}, {}), 4) == Shape{1});
  CHECK(requests(plan_pages(one, {{9, 2, 7, 4, 0}, 256}, {{1, 2, 3, 4, 5}, 256}, 256, 1, {}), 3) ==
        Shape{3, 2});
  CHECK(requests(plan_pages(one, {{1, 2, 3}, 256}, {{5, 6, 0}, 256}, 256, 1, {}), 4) ==
        Shape{1, 1});
  // Heads and then tokens, of pages that are stored by token.
  const Pages by_token{{7}, 4096, 0, {64, 256}};
  CHECK(requests(plan_pages(one, by_token, by_token, 64, {4, 16}, {}), 4) == Shape{1});
}

TEST_CASE("a plan is as large as its arguments, not as its pieces", "[unit]") {
  const std::vector<PairBounds> layers(160, {{1U << 30U, 1U << 30U}, {}, 0});
  const std::vector<std::uint32_t> pages(8192, 3);
  const Plan plan = must(plan_pages(layers, {pages, 4096}, {pages, 8192, 0, 512}, 256, 16, {}));
  CHECK(plan.bytes == std::uint64_t{160} * 8192 * 4096);
  CHECK((plan.blocks.size() == 160 && plan.indices[remote_side].size() == 8192));
  Slice slice;
  slice.assign(plan, cut(plan, 0, 1 << 20), remote_side);
  Bytes wire;
  slice.encode(wire);
  CHECK(slice.length == 1 << 20);
  CHECK(wire.size() < 300);
}

TEST_CASE("no chunk has more pages or segments than a slice holds", "[unit]") {
  const std::vector<PairBounds> many(700, bounds[0]);
  const auto [use, count] =
      GENERATE(std::pair(SliceUse::frame, 6000U), std::pair(SliceUse::mapped, 70'000U),
               std::pair(SliceUse::mapped, 140'000U));
  // The second ends within a block that would have shared its list.
  const std::uint64_t most = GENERATE(1U << 20U, 200'000U);
  std::vector<std::uint64_t> offsets(count);
  std::vector<std::uint64_t> sizes(count);
  for (std::size_t i = 0; i < sizes.size(); ++i) sizes[i] = 1 + i % 2;
  for (const Plan& plan :
       {must(plan_batch(many, 0, 0, 1, {})), must(plan_batch(bounds, offsets, offsets, sizes, {})),
        must(plan_pages(bounds, {offsets, 1}, {offsets, 1}, 1, 1, {}))}) {
    for (const Range chunk : chunks_of(plan, most, use)) {
      Slice slice;
      slice.assign(plan, chunk, local_side);
      Bytes wire;
      slice.encode(wire);
      CHECK_OK(slice.decode(wire, chunk.size(), use));
    }
  }
}

TEST_CASE("a damaged layout is refused, or stays within what it declares", "[unit]") {
  std::size_t accepted = 0;
  for (std::uint64_t seed = 0; seed < 3000; ++seed) {
    std::mt19937_64 random(seed);
    const Plan plan =
        must(plan_pages(bounds, {{1, 9, 4}, 999}, {{0, 1, 2}, 999, 3, {300, 20}}, 11, {2, 3}, {}));
    Slice slice;
    slice.assign(plan, {5, 300}, remote_side);
    Bytes wire;
    slice.encode(wire);
    for (auto hits = 1 + random() % 3; hits > 0; --hits)
      wire[random() % wire.size()] = static_cast<std::byte>(random());
    if (seed % 8 == 0) wire.resize(random() % wire.size());
    if (!slice.decode(wire, 295)) continue;
    ++accepted;
    Checked furthest = 0;
    for (const Segment& segment : slice.segments) {
      if (!furthest.overflowed() && !Slice::Reach(slice)(segment).at_most(furthest.value()))
        furthest = Slice::Reach(slice)(segment);
    }
    for (Runs runs(slice); !furthest.overflowed() && runs.left() > 0;) {
      const detail::Run run = runs.next(runs.left());
      if (run.start + run.length > furthest.value()) FAIL("seed " << seed << " leaves its reach");
    }
  }
  CHECK((accepted > 100 && accepted < 2900));
}

}  // namespace
}  // namespace railio::test
