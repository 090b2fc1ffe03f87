// Packing over RDMA: when it is chosen, where its slots lie, and who may hold them.
#include "tests/support/layouts.h"
#include "tests/support/simulation.h"

namespace railio::test {
namespace {

/// Pages in reverse order, so that no two of them touch.
std::vector<std::uint64_t> reversed_pages(std::uint64_t count) {
  std::vector<std::uint64_t> pages(count);
  for (std::uint64_t i = 0; i < count; ++i) pages[i] = count - 1 - i;
  return pages;
}

/// Moves all of the first pair as pages, checks it, and says on which path it went.
Path path_taken(Pairing& p, std::uint64_t page_bytes, bool read, bool touching = false) {
  const std::uint64_t count = p.local[0].size() / page_bytes;
  std::vector<std::uint64_t> pages = reversed_pages(count);
  if (touching) std::ranges::reverse(pages);
  const RailStats before = total_of(p.initiator);
  const auto call = read ? &Session::read_pages : &Session::write_pages;
  REQUIRE_OK(
      finish((p.session.*call)({pages, page_bytes}, {pages, page_bytes}, page_bytes, 1, {}, {})));
  p.model(read, 0, 0, 0, count * page_bytes);
  CHECK(p.difference() == "same");
  const std::uint64_t packed =
      total_of(p.initiator).bytes_on(Path::packed) - before.bytes_on(Path::packed);
  CHECK((packed == 0 || packed == count * page_bytes));
  return packed > 0 ? Path::packed : Path::direct;
}

TEST_CASE("on 400G rails, pieces are packed where posting them would be slower", "[rdma]") {
  const auto [kind, page_bytes, packs] =
      GENERATE(std::tuple(Kind::host, 4096U, false), std::tuple(Kind::host, 256U, true),
               std::tuple(Kind::gpu, 256U, true), std::tuple(Kind::gpu, 4096U, true),
               std::tuple(Kind::gpu, 72U << 10U, false));
  const bool read = GENERATE(false, true);
  CAPTURE(kind, page_bytes, read);
  Bed bed("sim:mlx5", StandInGpu::Traits{});
  const std::vector one_nic = {sim::profile("mlx5")};
  Pairing p(bed, {.bytes = 2 << 20, .kinds = {{kind, kind}}},
            must(bed.try_engine(Bed::Role::initiator, {}, one_nic)),
            must(bed.try_engine(Bed::Role::target, {}, one_nic)));
  CHECK_THAT(p.session.explain(),
             ContainsText(kind == Kind::host ? "pieces under 714 B" : "pieces under 7143 B"));
  CHECK((path_taken(p, page_bytes, read) == Path::packed) == packs);
  CHECK(path_taken(p, page_bytes, read, true) == Path::direct);
}

TEST_CASE("a few small pieces are not worth a slot", "[rdma]") {
  Simulation s("mlx5", 32 * 256UL, {.packing = std::optional<bool>()});
  CHECK(path_taken(s.p, 256, false) == Path::direct);
}

TEST_CASE("on slow rails, only the smallest pieces are packed", "[rdma]") {
  sim::Profile ten_gigabits = sim::profile("mlx5");
  ten_gigabits.gigabits = 10;
  Simulation slow({ten_gigabits}, {ten_gigabits}, {.packing = std::optional<bool>()});
  CHECK(path_taken(slow.p, 256, false) == Path::direct);
  CHECK(path_taken(slow.p, 64, false) == Path::packed);
}

TEST_CASE("the option packing forces either path", "[rdma]") {
  const bool forced = GENERATE(true, false);
  Simulation s("mlx5", 1 << 20, {.packing = forced});
  const Path path = forced ? Path::packed : Path::direct;
  CHECK(s.p.session.path() == path);
  CHECK_THAT(s.p.session.explain(), ContainsText(forced ? "packing is on" : "packing is off"));
  for (const std::uint64_t page_bytes : {256U, 1U << 20U}) {
    CHECK(
        (path_taken(s.p, page_bytes, false) == path && path_taken(s.p, page_bytes, true) == path));
  }
  CHECK(s.p.initiator.stats().fallbacks == 0);
}

TEST_CASE("a peer with no slots is served directly, and the session says so", "[rdma]") {
  Bed bed("sim:mlx5");
  Pairing p(bed, {.target = {.packing = false}});
  CHECK_THAT(p.session.explain(), ContainsText("never packed: the peer has no slots"));
  CHECK(path_taken(p, 256, false) == Path::direct);
  const IOEngine insistent = bed.engine(Bed::Role::initiator, {.packing = true});
  CHECK_ERROR(unsupported, "the peer has no slots",
              insistent.session(p.local[0].register_with(insistent),
                                must(insistent.attach(p.target_regions[0].descriptor()))));
}

TEST_CASE("small pages go as large requests, over all rails", "[rdma]") {
  const bool read = GENERATE(false, true);
  Simulation s("mlx5", 16 << 20, {.packing = std::optional<bool>()}, 1, 4);
  REQUIRE(path_taken(s.p, 256, read) == Path::packed);
  const auto counts = s.world.fabric().counts();
  CHECK(counts.longest_request == 256 << 10);
  // For each slot, the layout and the payload.
  CHECK(counts.requests - counts.messages == 2 * 64);
  for (const RailStats& rail : s.p.initiator.stats().rails) {
    if (rail.backend == "rdma") CHECK(rail.bytes_on(Path::packed) >= 2 << 20);
  }
  s.world.run_for(Seconds(0.01));
  CHECK(s.p.initiator.stats().slots + s.p.target.stats().slots == 0);
}

TEST_CASE("a long direct write and a long packed transfer share their lanes", "[rdma]") {
  constexpr std::uint64_t direct_bytes = 4 << 20;
  constexpr std::uint64_t count = 4096;
  const Options options{.chunk_bytes = 32 << 10,
                        .window_bytes = 128 << 10,
                        .frame_bytes = 32 << 10,
                        .packing = std::optional<bool>()};
  Simulation s("mlx5", direct_bytes + count * 256, options);
  const bool read = GENERATE(false, true);
  const std::vector<std::uint64_t> list = reversed_pages(count);
  const Pages pages{list, 256, direct_bytes};
  const auto call = read ? &Session::read_pages : &Session::write_pages;
  const std::vector transfers = {must(s.p.session.write(0, 0, direct_bytes)),
                                 must((s.p.session.*call)(pages, pages, 256, 1, {}, {}))};
  REQUIRE_OK(wait_all(transfers, patience));
  s.p.model(false, 0, 0, 0, direct_bytes);
  s.p.model(read, 0, direct_bytes, direct_bytes, count * 256);
  CHECK((s.p.difference() == "same" && s.rail().bytes_on(Path::packed) == count * 256));
}

TEST_CASE("a slow rail does not keep the slots from a fast one", "[rdma]") {
  std::vector nics(2, sim::profile("mlx5"));
  nics[0].bytes_per_second = 1e9;
  nics[1].bytes_per_second = 1e8;
  Simulation s(nics, nics, {.frame_bytes = 16 << 10, .packing = true}, 16 << 20);
  REQUIRE(path_taken(s.p, 1 << 20, GENERATE(false, true)) == Path::packed);
  // Its lanes take what their windows allow, and the fast ones all the rest.
  const std::vector<RailStats> rails = s.p.initiator.stats().rails;
  CHECK(rails[0].bytes > 2 * rails[1].bytes);
}

TEST_CASE("slots that cannot be had are a fall-back at either end, for that region alone",
          "[rdma]") {
  Bed bed("sim:mlx5");
  CapturedLog log;
  const Options loud{.log_level = LogLevel::warning};
  const IOEngine a = bed.engine(Bed::Role::initiator, loud);
  const IOEngine b = bed.engine(Bed::Role::target, loud);
  const bool is_local = GENERATE(true, false);
  // A region's own MRs, on two NICs, come before the slots', which have as many.
  bed.fabric().fail("reg_mr", ENOMEM, is_local ? 2 : 8);
  Pairing p(bed, {}, a, b);
  CHECK(has(p.session.explain(), "no slots for packing"));
  CHECK((path_taken(p, 256, false) == Path::direct && a.stats().fallbacks == 1 &&
         log.lines_with("") == 1));
  const Region local = p.local[0].register_with(a);
  const Region remote = p.remote[0].register_with(b);
  p.session = must(a.session(local, must(a.attach(remote.descriptor()))));
  CHECK(!has(p.session.explain(), "no slots for packing"));
}

TEST_CASE("each transfer of a mixed session is judged by its own kind of memory", "[gpu]") {
  Bed bed("sim:mlx5", StandInGpu::Traits{});
  // A window this small never changes, and so cuts no frame.
  Pairing p(bed, {.kinds = {{Kind::gpu, Kind::gpu}, {Kind::host, Kind::host}},
                  .initiator = {.window_bytes = 4096}});
  const std::vector<std::uint64_t> pages = reversed_pages(256);
  for (const int pair : {1, 0}) {
    REQUIRE_OK(
        finish(p.session.write_pages({pages, 4096}, {pages, 4096}, 4096, 1, std::vector{pair})));
    CHECK(total_of(p.initiator).bytes_on(Path::packed) == (pair == 0 ? 1 << 20 : 0));
  }
  CHECK(StandInGpu::counts().launches == 2);
}

TEST_CASE("a GPU that cannot gather fails its transfer, and long before the deadline", "[gpu]") {
  Bed bed("sim:mlx5", StandInGpu::Traits{});
  Pairing p(bed,
            {.bytes = 4096, .kinds = {{Kind::gpu, Kind::host}}, .initiator = {.packing = true}});
  StandInGpu::fail_next_launch(1000);
  CHECK_ERROR(device, "launching the copy kernel", finish(p.session.write(0, 0, 4096)));
}

TEST_CASE("engines that send to each other through one slot each way do not stall", "[rdma]") {
  const Options scarce{
      .notification_depth = GENERATE(1U, 64U), .frame_bytes = 8192, .packing = true, .slots = 2};
  Simulation s(GENERATE("mlx5", "minimal"), 200'000, scarce, 3, 2);
  Pairing back(s.bed, {.bytes = 200'000}, s.p.target, s.p.initiator);
  std::vector<Transfer> transfers;
  for (Pairing* p : {&s.p, &back}) {
    transfers.push_back(must(p->session.write(0, 0, 100'000)));
    transfers.push_back(must(p->session.read(100'000, 100'000, 100'000)));
    p->model(false, 0, 0, 0, 100'000);
    p->model(true, 0, 100'000, 100'000, 100'000);
  }
  REQUIRE_OK(wait_all(transfers, patience));
  CHECK((s.p.difference() == "same" && back.difference() == "same"));
}

TEST_CASE("frozen peers hold no more than their share of slots, and only until they are lost",
          "[rdma]") {
  const bool read = GENERATE(false, true);
  const Options options{.backends = {"rdma"},
                        .log_level = LogLevel::off,
                        .frame_bytes = 4096,
                        .packing = true,
                        .slots = 16,
                        .slots_per_peer = 3};
  Simulation s("mlx5", 1 << 20, options);
  const IOEngine& owner = s.p.target;
  std::vector<std::pair<Region, Transfer>> stuck;
  // Of eight to lend, the last two go only to peers that have none.
  for (const std::uint64_t held : {3U, 6U, 7U}) {
    const IOEngine peer = s.world.add_engine("frozen", {sim::profile("mlx5")}, options);
    const Region region = s.p.local[0].register_with(peer);
    const Session session =
        must(peer.session(region, must(peer.attach(s.p.target_regions[0].descriptor()))));
    // The owner answers only once the peer has asked for all that it wants, and is frozen.
    s.world.freeze(owner, true);
    stuck.emplace_back(region,
                       must(read ? session.read(0, 0, 1 << 20) : session.write(0, 0, 1 << 20)));
    s.world.run_for(Seconds(0.001));
    s.world.freeze(peer, true);
    s.world.freeze(owner, false);
    s.world.run_for(Seconds(0.01));
    CHECK(owner.stats().slots == held);
  }
  check_both_ways(s.p);
  s.world.run_for(Seconds(15));
  CHECK(owner.stats().slots == 0);
  CHECK(s.p.difference() == "same");
  s.world.close_engines();
}

TEST_CASE("a frozen target holds few of the initiator's slots, until its lanes close", "[rdma]") {
  Simulation s(
      "mlx5", 1 << 20,
      {.log_level = LogLevel::off, .frame_bytes = 4096, .packing = true, .slots_per_peer = 3});
  s.world.freeze(s.p.target, true);
  const Transfer transfer = must(s.p.session.write(0, 0, 1 << 20, {.deadline = Seconds(0.5)}));
  s.world.run_for(Seconds(0.1));
  CHECK(s.p.initiator.stats().slots == 3);
  CHECK_ERROR(peer_lost, "", transfer.wait(patience));
  CHECK(s.p.initiator.stats().slots == 0);
  s.world.freeze(s.p.target, false);
  s.world.run_for(Seconds(15));
  CHECK((s.p.target.stats().slots == 0 && s.p.difference() == "same"));
}

TEST_CASE("a GPU's slots are in its own memory, and flushed before the kernel reads them",
          "[gpu]") {
  const GpuFlush flush = GENERATE(GpuFlush::none, GpuFlush::nic_read, GpuFlush::runtime_call);
  Bed bed("sim:mlx5", StandInGpu::Traits{.flush = flush});
  Pairing p(bed, {.bytes = 2 << 20,
                  .kinds = {{Kind::gpu, Kind::second_gpu}},
                  .initiator = {.window_bytes = 4096}});
  // On each of four NICs: a trial, the region and two pools, and perhaps the word that a flush
  // reads.
  CHECK(bed.fabric().counts().dmabuf_mrs == (flush == GpuFlush::nic_read ? 20 : 16));
  CHECK(path_taken(p, 256, GENERATE(false, true)) == Path::packed);
  // Two slots, each gathered and scattered.
  CHECK(StandInGpu::counts().launches <= 4);
}

TEST_CASE("GPU memory that no NIC can register goes through pinned slots, and says so", "[gpu]") {
  Bed bed("sim:ionic", StandInGpu::Traits{});
  CapturedLog log;
  const Options options{
      .backends = {"rdma", "tcp"}, .log_level = LogLevel::warning, .dmabuf = false};
  const auto kinds = GENERATE(std::pair(Kind::host, Kind::gpu), std::pair(Kind::gpu, Kind::host),
                              std::pair(Kind::gpu, Kind::gpu));
  Pairing p(bed, {.kinds = {kinds}, .initiator = options, .target = options});
  CHECK((p.session.backend() == "rdma" && p.session.path() == Path::packed));
  CHECK(has(p.session.explain(), "cannot register GPU memory"));
  CHECK((p.initiator.stats().fallbacks == 1 && log.lines_with("") == 1));
  CHECK(
      (path_taken(p, 1 << 20, false) == Path::packed && path_taken(p, 256, true) == Path::packed));

  const Buffer memory = bed.buffer(8, Kind::gpu);
  const IOEngine strict = bed.engine(Bed::Role::initiator, {.fallback = false, .dmabuf = false});
  CHECK_ERROR(unsupported, "dmabuf is off", strict.register_address(memory.data(), 8));
  if (kinds.second != Kind::gpu) return;
  CHECK_ERROR(unsupported, "dmabuf is off",
              strict.session(bed.buffer(8).register_with(strict),
                             must(strict.attach(p.target_regions[0].descriptor()))));
}

}  // namespace
}  // namespace railio::test
