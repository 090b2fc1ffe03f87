// Every form of transfer moves the right bytes, and no others.
#include <numeric>
#include <thread>

#include "tests/support/bed.h"
#include "tests/support/layouts.h"

namespace railio::test {
namespace {

using Role = Bed::Role;
using Values = std::vector<std::uint64_t>;
const std::vector three_pairs(3, std::pair(Kind::host, Kind::host));

TEST_CASE("one piece of any size and alignment moves, both ways", "[conformance]") {
  Bed bed;
  Pairing p(bed, {.bytes = 3 << 20});
  CHECK(p.session.backend() == bed.backend());
  CHECK(p.session.alive());
  std::uint64_t at = 0;
  for (const std::uint64_t size : {1, 7, 64, 65, 4095, 4097, 131'072, 131'073, 1'100'001}) {
    CAPTURE(size);
    REQUIRE_OK(finish(p.session.write(at + 5, at + 2, size)));
    p.model(false, 0, at + 5, at + 2, size);
    REQUIRE_OK(finish(p.session.read(at + size + 9, at + size + 11, size)));
    p.model(true, 0, at + size + 9, at + size + 11, size);
    REQUIRE(p.difference() == "same");
    at += 2 * size + 16;
  }
  REQUIRE_OK(finish(p.session.write(0, 0, 3 << 20)));
  p.model(false, 0, 0, 0, 3 << 20);
  CHECK(p.difference() == "same");
}

TEST_CASE("random batches and page layouts match a plain model", "[conformance]") {
  Options options;
  SECTION("with the defaults") {}
  SECTION("with several workers that sleep") {
    options.workers = 3;
    options.poll_mode = PollMode::event;
  }
  SECTION("with tiny chunks and queues") {
    options.chunk_bytes = 1500;
    options.frame_bytes = 5001;
    options.window_bytes = 16 << 10;
    options.send_queue_depth = 6;
    options.notification_depth = 1;
    options.post_batch = 4;
    options.max_mr_bytes = 48 << 10;
  }
  Bed bed;
  Pairing p(bed, {.bytes = 400'000, .kinds = three_pairs, .initiator = options, .target = options});
  std::mt19937_64 random(*options.workers + *options.chunk_bytes);
  for (int round = 0; round < 24; ++round) {
    CAPTURE(round);
    const RandomCall call(random, 3, 400'000);
    const bool read = random() % 2 == 0;
    REQUIRE_OK(finish(call.submit(p.session, read)));
    for (const Piece& piece : call.pieces())
      p.model(read, piece.pair, piece.local, piece.remote, piece.size);
    REQUIRE(p.difference() == "same");
  }
}

// These would compile, and mean something else than they seem to.
static_assert(!std::is_convertible_v<int, decltype(Pages::indices)>);
static_assert(!std::is_convertible_v<decltype("false"), Options::Flag>);

TEST_CASE("a resharding transfer lands each row where the formula says", "[conformance]") {
  Bed bed;
  Pairing p(bed, {.bytes = 64 << 10, .kinds = three_pairs});
  std::vector<std::int32_t> from = {5, 0, 9};
  std::vector<std::uint16_t> to = {2, 7, 3};
  const auto transfer = p.session.write_pages({from, 4096}, {to, 8192, 256, 512}, 256, 16, {2, 0});
  for (const std::size_t pair : {0, 2}) {
    for (std::size_t page = 0; page < 3; ++page) {
      for (std::uint64_t row = 0; row < 16; ++row) {
        p.model(false, pair, from[page] * 4096UL + row * 256, 256 + to[page] * 8192UL + row * 512,
                256);
      }
    }
  }
  // The call has taken its own copy.
  from.assign(3, 1);
  to.assign(3, 1);
  REQUIRE_OK(finish(transfer));
  CHECK(p.difference() == "same");
}

TEST_CASE("a region may serve in several pairs", "[conformance]") {
  Bed bed;
  Pairing p(bed, {.bytes = 8192, .kinds = three_pairs});
  const Session session =
      must(p.initiator.session(std::array{p.local_regions[0], p.local_regions[0]},
                               {p.remote_regions[1], p.remote_regions[2]}));
  REQUIRE_OK(finish(session.write(0, 0, 8192)));
  CHECK_SAME(p.remote[0].read(), p.remote_model[0]);
  CHECK_SAME(p.remote[1].read(), p.local_model[0]);
  CHECK_SAME(p.remote[2].read(), p.local_model[0]);
}

TEST_CASE("the engine's calls share one cached session, and do not wait for it", "[conformance]") {
  Bed bed;
  const IOEngine a = bed.engine(Role::initiator);
  const IOEngine b = bed.engine(Role::target);
  const Buffer near = bed.buffer(1000);
  const Buffer far = bed.buffer(1000);
  Bytes near_model = near.read();
  Bytes far_model = far.read();
  const Region local = near.register_with(a);
  const Region owned = far.register_with(b);
  const RemoteRegion remote = must(a.attach(owned.descriptor()));

  const std::vector transfers = {
      must(a.write(local, 0, remote, 10, 20)),
      must(a.batch_write(local, {100, 150}, remote, {110, 160}, {20, 20})),
      must(a.write_pages(local, {{2}, 100}, remote, {{2}, 100, 10}, 20)),
      must(a.read(local, 500, remote, 510, 20)),
      must(a.batch_read(local, {600, 650}, remote, {610, 660}, {20, 20})),
      must(a.read_pages(local, {{7}, 100}, remote, {{7}, 100, 10}, 20))};
  REQUIRE_OK(wait_all(transfers, patience));
  for (const std::size_t at : {0, 100, 150, 200}) {
    std::copy_n(&near_model[at], 20, &far_model[at + 10]);
    std::copy_n(&far_model[at + 510], 20, &near_model[at + 500]);
  }
  CHECK_SAME(near.read(), near_model);
  CHECK_SAME(far.read(), far_model);
  CHECK(a.stats().sessions == 1);
}

TEST_CASE("overlapping views of one buffer are regions of their own", "[conformance]") {
  Bed bed;
  Pairing p(bed, {.bytes = 20'000, .kinds = {{usual_kind(), usual_memory()}}});
  std::optional outer = must(p.target.register_address(p.remote[0].data(), 20'000));
  const Region inner =
      must(p.target.register_address(static_cast<char*>(p.remote[0].data()) + 4001, 99));
  const RemoteRegion view = must(p.initiator.attach(inner.descriptor()));
  outer.reset();
  CHECK_ERROR(invalid_argument, "out of range",
              p.initiator.write(p.local_regions[0], 0, view, 0, 100));
  REQUIRE_OK(finish(p.initiator.write(p.local_regions[0], 0, view, 0, 99)));
  p.model(false, 0, 0, 4001, 99);
  CHECK(p.difference() == "same");
}

TEST_CASE("an engine can be its own peer, and its peer's too", "[conformance]") {
  Bed bed;
  Pairing p(bed, {.bytes = 300'000});
  const Buffer spare = bed.buffer(300'000);
  const Region region = spare.register_with(p.initiator);
  REQUIRE_OK(finish(p.initiator.write(p.local_regions[0], 0,
                                      must(p.initiator.attach(region.descriptor())), 0, 300'000)));
  CHECK_SAME(spare.read(), p.local_model[0]);
  REQUIRE_OK(finish(p.target.write(p.target_regions[0], 0,
                                   must(p.target.attach(region.descriptor())), 0, 300'000)));
  CHECK_SAME(spare.read(), p.remote_model[0]);
}

TEST_CASE("thousands of transfers from several threads all arrive", "[conformance]") {
  constexpr std::uint64_t threads = 4;
  constexpr std::uint64_t each = 600;
  constexpr std::uint64_t size = 100;
  Bed bed;
  // With no workers, the waiting threads take turns at driving the engine.
  Pairing p(bed, {.bytes = threads * each * size, .initiator = {.workers = GENERATE(0U, 2U)}});
  const auto is_read = [](std::uint64_t piece) { return piece % 3 == 0; };
  std::vector<Status> results(threads);
  {
    std::vector<std::jthread> callers;
    for (std::uint64_t thread = 0; thread < threads; ++thread) {
      callers.emplace_back([&, thread] {
        std::vector<Transfer> transfers;
        for (std::uint64_t piece = thread; piece < threads * each; piece += threads) {
          const auto call = is_read(piece) ? &Session::read : &Session::write;
          transfers.push_back(
              must((p.session.*call)(piece * size, piece * size, size, {.deadline = forever})));
        }
        results[thread] = wait_all(transfers, patience);
      });
    }
  }
  for (const Status& result : results) CHECK_OK(result);
  for (std::uint64_t piece = 0; piece < threads * each; ++piece) {
    p.model(is_read(piece), 0, piece * size, piece * size, size);
  }
  CHECK(p.difference() == "same");
  CHECK(p.initiator.stats().transfers_succeeded == threads * each);
}

TEST_CASE("every rail takes a share of a large piece, and of small transfers", "[conformance]") {
  Bed bed;
  // On a slow machine, a rail that is still opening or seems to stall would rightly get nothing.
  Pairing p(bed, {.bytes = 4 << 20, .initiator = {.stall_timeout = Seconds(0)}});
  settled(p.session);
  const auto bytes_by_rail = [&] {
    Values bytes;
    for (const RailStats& rail : p.initiator.stats().rails) bytes.push_back(rail.bytes);
    return bytes;
  };
  std::uint64_t total = 0;
  SECTION("large") { REQUIRE_OK(finish(p.session.write(0, 0, total = 4 << 20))); }
  SECTION("small") {
    for (int i = 0; i < 64; ++i, total += 512) REQUIRE_OK(finish(p.session.write(0, 0, 512)));
  }
  const Values bytes = bytes_by_rail();
  CHECK(std::accumulate(bytes.begin(), bytes.end(), std::uint64_t{0}) == total);
  CHECK(std::ranges::min(bytes) >= total / bytes.size() / 2);
}

TEST_CASE("the target counts what it has served, by peer and by rail", "[conformance]") {
  Bed bed;
  Pairing p(bed);
  check_both_ways(p);
  const auto served = [&] {
    const Stats stats = p.target.stats();
    std::array<std::uint64_t, 4> sums{};
    for (const RailStats& rail : stats.rails)
      sums[0] += rail.served_bytes, sums[1] += rail.served_transfers;
    for (const PeerStats& peer : stats.peer_states)
      sums[2] += peer.served_bytes, sums[3] += peer.served_transfers;
    return sums;
  };
  const std::uint64_t size = p.local[0].size();
  CHECK(eventually([&] { return served()[0] >= size; }));
  CHECK(served() == std::array<std::uint64_t, 4>{size, 2, size, 2});
}

}  // namespace
}  // namespace railio::test
