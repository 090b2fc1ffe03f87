// The mapped path, on the stand-in GPU.
#include <future>

#include "backends/gpu/cuda_abi.h"
#include "tests/support/bed.h"
#include "tests/support/layouts.h"

namespace railio::test {
namespace {

/// Checks random layouts both ways, and gives the share of their bytes that was mapped.
double mapped_share(Pairing& p) {
  std::mt19937_64 random(p.local.size());
  for (int round = 0; round < 6; ++round) {
    const RandomCall call(random, p.local.size(), p.local[0].size());
    REQUIRE_OK(finish(call.submit(p.session, round % 2 == 0)));
    for (const Piece& piece : call.pieces()) {
      p.model(round % 2 == 0, piece.pair, piece.local, piece.remote, piece.size);
    }
    REQUIRE(p.difference() == "same");
  }
  const RailStats total = total_of(p.initiator);
  return static_cast<double>(total.bytes_on(Path::mapped)) / static_cast<double>(total.bytes);
}

/// Returns once a copy has been launched that will not run until it is let go.
Transfer held_in_mid_copy(const std::function<Result<Transfer>()>& submit) {
  StandInGpu::hold_kernels(true);
  const std::uint64_t launches = StandInGpu::counts().launches;
  const Transfer transfer = must(submit());
  REQUIRE(eventually([&] { return StandInGpu::counts().launches > launches; }));
  return transfer;
}

TEST_CASE("GPUs on one host copy from each other's memory, whatever allocated it", "[gpu]") {
  const auto [vendor, version] =
      GENERATE(std::pair("cuda", 0), std::pair("hip", 60'300'000), std::pair("hip", 70'100'000));
  const auto kinds =
      GENERATE(std::pair(Kind::gpu, Kind::gpu), std::pair(Kind::gpu, Kind::second_gpu),
               std::pair(Kind::virtual_gpu, Kind::second_gpu));
  const bool in_one_process = GENERATE(false, true);
  CAPTURE(vendor, version, kinds.first, kinds.second, in_one_process);
  Bed bed("shm", StandInGpu::Traits{
                     .vendor = vendor, .may_free_mapped_memory = false, .hip_version = version});
  if (in_one_process) bed.share_process();
  const std::size_t descriptors = open_descriptors();
  {
    Pairing p(bed,
              {.bytes = kinds.first == Kind::virtual_gpu ? 600'000U : 50'000U, .kinds = {kinds}});
    CHECK(p.session.explain() == "shm on the mapped path, with 1 lane over shm");
    CHECK((mapped_share(p) == 1 && p.initiator.stats().fallbacks == 0));
    // Peer access does not reach virtual memory, so that is imported even then.
    CHECK((StandInGpu::counts().imports == 0) == (in_one_process && kinds.first == Kind::gpu));
  }
  CHECK(open_descriptors() == descriptors);
}

TEST_CASE("virtual memory with fabric handles is mapped too", "[gpu]") {
  Bed bed("shm", StandInGpu::Traits{.virtual_handles = gpu::cuda::handle_type_fabric});
  Pairing p(bed, {.bytes = 50'000, .kinds = {{Kind::virtual_gpu, Kind::virtual_gpu}}});
  CHECK(mapped_share(p) == 1);
}

TEST_CASE("a peer GPU's pool is not taken to be within reach", "[gpu]") {
  Bed bed("shm", StandInGpu::Traits{.allocates_from_pools = true});
  bed.share_process();
  Pairing p(bed, {.bytes = 50'000, .kinds = {{Kind::gpu, Kind::second_gpu}}});
  CHECK((mapped_share(p) == 1 && StandInGpu::counts().imports == 2));
}

TEST_CASE("a mapping of freed memory never serves a new allocation at its address", "[gpu]") {
  const StandInGpu stand_in({.vendor = GENERATE("cuda", "hip")});
  GpuRuntime& gpu = *stand_in.runtime();
  std::shared_ptr<void> memory = must(gpu.allocate(0, 4096));
  const auto old = must(gpu.start_mapping(0, 4096));
  REQUIRE_OK(old->add(must(gpu.share(0, memory.get()))));
  const void* const address = memory.get();
  memory.reset();
  memory = must(gpu.allocate(0, 4096));
  REQUIRE(memory.get() == address);
  CHECK_ERROR(unsupported, "still mapped",
              must(gpu.start_mapping(0, 4096))->add(must(gpu.share(0, address))));
}

TEST_CASE("a mapping that waits to be closed holds up no other", "[gpu]") {
  const StandInGpu stand_in({.vendor = "hip"});
  GpuRuntime& gpu = *stand_in.runtime();
  const auto map = [&](const std::shared_ptr<void>& memory) {
    auto mapping = must(gpu.start_mapping(0, 4096));
    must(mapping->add(must(gpu.share(0, memory.get()))));
    return mapping;
  };
  const std::array memories = {must(gpu.allocate(0, 4096)), must(gpu.allocate(0, 4096))};
  std::unique_ptr<GpuMapping> first = map(memories[0]);
  StandInGpu::hold_closes(true);
  const auto closed = std::async(std::launch::async, [&] { first.reset(); });
  CHECK(eventually([] { return StandInGpu::counts().closing == 1; }));
  auto other = std::async(std::launch::async, map, memories[1]);
  auto same = std::async(std::launch::async, map, memories[0]);
  CHECK(other.wait_for(patience) == std::future_status::ready);
  StandInGpu::hold_closes(false);
  CHECK(same.get()->address() != nullptr);
}

TEST_CASE("a first mapped session loads and allocates nothing", "[gpu]") {
  Bed bed("shm", StandInGpu::Traits{});
  const std::array engines = {bed.engine(Bed::Role::initiator), bed.engine(Bed::Role::target)};
  const Region local = bed.buffer(4096, Kind::gpu).register_with(engines[0]);
  const Region owned = bed.buffer(4096, Kind::gpu).register_with(engines[1]);
  const StandInGpu::Counts before = StandInGpu::counts();
  const Session session =
      must(engines[0].session(local, must(engines[0].attach(owned.descriptor()))));
  REQUIRE((finish(session.write(0, 0, 4096)) && session.path() == Path::mapped));
  const StandInGpu::Counts after = StandInGpu::counts();
  CHECK((after.objects == before.objects + after.imports && after.modules_loaded == 1));
}

TEST_CASE("an engine that is not being stepped keeps no neighbour from closing", "[gpu]") {
  Bed bed("shm", StandInGpu::Traits{});
  bed.share_process();
  Pairing p(bed, {.bytes = 4096,
                  .kinds = {{Kind::gpu, Kind::gpu}},
                  .initiator = {.workers = 0},
                  .target = {.fence_timeout = Seconds(0.05)}});
  StandInGpu::hold_kernels(true);
  const Transfer read = must(p.session.read(0, 0, 4096));
  REQUIRE(eventually([&] {
    p.initiator.step();
    return StandInGpu::counts().launches == 1;
  }));
  CHECK_OK(p.target_regions[0].close_async().wait(patience));
  CHECK(!has(describe(read.wait(patience)), "timeout"));
}

TEST_CASE("many tensors in one block share a handle, and their pages share a launch", "[gpu]") {
  Bed bed("shm",
          StandInGpu::Traits{.vendor = GENERATE("cuda", "hip"), .may_free_mapped_memory = false});
  const IOEngine prefill = bed.engine(Bed::Role::initiator);
  const IOEngine decode = bed.engine(Bed::Role::target);
  // More pages in each than a frame takes.
  constexpr std::size_t count = 5000;
  constexpr std::size_t tensor_bytes = count * 16;
  constexpr std::size_t tensors = 20;
  const Buffer from = bed.buffer(tensors * tensor_bytes, Kind::gpu);
  const Buffer to = bed.buffer(tensors * tensor_bytes, Kind::gpu);
  std::vector<Region> local;
  std::vector<Region> owned;
  std::vector<RemoteRegion> remote;
  for (std::size_t at = 0; at < from.size(); at += tensor_bytes) {
    local.push_back(
        must(prefill.register_address(static_cast<char*>(from.data()) + at, tensor_bytes)));
    owned.push_back(
        must(decode.register_address(static_cast<char*>(to.data()) + at, tensor_bytes)));
    remote.push_back(must(prefill.attach(owned.back().descriptor())));
  }
  std::vector<std::uint32_t> pages(count);
  for (std::size_t i = 0; i < count; ++i) pages[i] = static_cast<std::uint32_t>(i * 7 % count);
  const bool read = GENERATE(false, true);
  const Bytes expected = (read ? to : from).read();
  // On a cached session, which is still being mapped.
  const auto call = read ? &IOEngine::read_pages : &IOEngine::write_pages;
  REQUIRE_OK(finish((prefill.*call)(local, {pages, 16}, remote, {pages, 16}, 16, 1, {}, {})));
  CHECK_SAME((read ? from : to).read(), expected);
  CHECK((StandInGpu::counts().imports == 2 && StandInGpu::counts().launches == 1));
  CHECK((prefill.stats().mappings == tensors && decode.stats().mappings == tensors));

  local.front().close();
  owned.back().close();
  CHECK((prefill.stats().mappings == tensors - 1 && decode.stats().mappings == tensors - 1));
  CHECK_OK(finish(prefill.write(local[1], 0, remote[1], 0, 16)));
  if (read) {
    remote[1].peer().close();
  } else {
    decode.close();
    REQUIRE(eventually([&] { return prefill.stats().peers == 0; }));
  }
  CHECK(prefill.stats().mappings + decode.stats().mappings == 0);
}

TEST_CASE("where no mapping can be had, the packed path serves, and says so", "[gpu]") {
  struct Case {
    StandInGpu::Traits traits;
    Kind kind;
    Options target;
    const char* reason;
  };
  const Case c = GENERATE(
      Case{{.peer_access = false}, Kind::second_gpu, {}, "opening an IPC handle failed"},
      Case{{.virtual_handles = 0}, Kind::virtual_gpu, {}, "exporting virtual memory"},
      Case{{.vendor = "hip", .refuses_handles_of_own_pid = true}, Kind::gpu, {}, "same PID"},
      Case{{}, Kind::gpu, {.gpu_mapping = false}, "gpu_mapping is off"});
  CAPTURE(c.reason);
  Bed bed("shm", c.traits);
  CapturedLog log;
  Pairing p(bed, {.bytes = 50'000,
                  .kinds = {{c.kind, c.kind == Kind::second_gpu ? Kind::gpu : c.kind}},
                  .initiator = {.log_level = LogLevel::warning},
                  .target = c.target});
  CHECK(p.session.path() == Path::packed);
  CHECK((has(p.session.explain(), "not mapped: ") && has(p.session.explain(), c.reason)));
  CHECK((mapped_share(p) == 0 && p.initiator.stats().fallbacks == 1 && log.lines_with("") == 1));

  const IOEngine strict = bed.engine(Bed::Role::initiator, {.fallback = false});
  CHECK_ERROR(unsupported, c.reason,
              strict.session(p.local[0].register_with(strict),
                             must(strict.attach(p.target_regions[0].descriptor()))));
}

TEST_CASE("one session maps the pairs that it can, and packs the rest", "[gpu]") {
  Bed bed("shm", StandInGpu::Traits{.peer_access = false});
  Pairing p(bed, {.bytes = 50'000,
                  .kinds = {{Kind::gpu, Kind::gpu},
                            {Kind::host, Kind::gpu},
                            {Kind::gpu, Kind::second_gpu},
                            {Kind::second_gpu, Kind::second_gpu}}});
  CHECK_THAT(p.session.explain(), ContainsText("mapped path (not all of it: "));
  REQUIRE_OK(finish(p.session.write(0, 0, 1000, {.notify = ByteView()})));
  for (std::size_t pair = 0; pair < 4; ++pair) p.model(false, pair, 0, 0, 1000);
  CHECK((total_of(p.initiator).bytes_on(Path::mapped) == 2000 &&
         total_of(p.initiator).bytes_on(Path::packed) == 2000));
  CHECK(mapped_share(p) < 1);
}

TEST_CASE("one engine offloads to its own host memory, with no copy if that is pinned",
          "[gpu-conformance]") {
  Bed bed("shm");
  const Kind host = GENERATE(Kind::pinned, Kind::host);
  // Nothing answers there.
  const IOEngine engine = bed.engine(Bed::Role::initiator, {.advertise = "127.0.0.1:1"});
  const bool gpu_first = GENERATE(true, false);
  const Buffer first = bed.buffer(100'000, gpu_first ? Kind::gpu : host);
  const Buffer second = bed.buffer(100'000, gpu_first ? host : Kind::gpu);
  const Region local = first.register_with(engine, {.access = Access::local});
  const Session session = must(engine.session(local, second.register_with(engine)));
  const Bytes original = first.read();
  REQUIRE_OK(finish(session.write(0, 0, 100'000)));
  CHECK_SAME(second.read(), original);
  first.write(Bytes(100'000));
  REQUIRE_OK(finish(session.read(0, 0, 100'000)));
  CHECK_SAME(first.read(), original);
  CHECK(total_of(engine).bytes_on(Path::mapped) == (host == Kind::pinned ? 200'000 : 0));
  CHECK(has(session.explain(), "is not pinned") == (host == Kind::host));
  CHECK(engine.stats().fallbacks == 0);
  CHECK_ERROR(denied, "own use", engine.session(local, local));
  CHECK_ERROR(invalid_argument, "another engine",
              engine.session(local, second.register_with(bed.engine(Bed::Role::target))));
}

TEST_CASE("a mapped read fails if its source was taken back before it ended", "[gpu]") {
  Bed bed("shm", StandInGpu::Traits{});
  // The reader takes no step, and so hears nothing, until its copy has run.
  Pairing p(bed, {.bytes = 4096,
                  .kinds = {{Kind::gpu, Kind::gpu}},
                  .initiator = {.workers = 0, .fence_timeout = patience},
                  .target = {.fence_timeout = Seconds(0.05)}});
  const Lease lease = must(p.target.lease());
  StandInGpu::hold_kernels(true);
  const Transfer read = must(p.session.read(0, 0, 4096, {.lease = lease.token()}));
  REQUIRE(eventually([&] {
    p.initiator.step();
    return StandInGpu::counts().launches == 1;
  }));
  const bool by_closing = GENERATE(false, true);
  by_closing ? p.target_regions[0].close() : lease.revoke();
  p.remote[0].write(random_bytes(4096, 77));
  StandInGpu::hold_kernels(false);
  const std::string outcome = describe(read.wait(patience));
  CHECK(outcome.starts_with(by_closing ? "closed" : "revoked"));
}

TEST_CASE("a lease does not end while a mapped write runs under it", "[gpu]") {
  Bed bed("shm", StandInGpu::Traits{});
  Pairing p(
      bed,
      {.bytes = 4096, .kinds = {{Kind::gpu, Kind::gpu}}, .initiator = {.fence_timeout = patience}});
  const Lease lease = must(p.target.lease());
  const Transfer write =
      held_in_mid_copy([&] { return p.session.write(0, 0, 4096, {.lease = lease.token()}); });
  const bool by_closing = GENERATE(false, true);
  const Completion taken = by_closing ? p.target_regions[0].close_async() : lease.revoke_async();
  CHECK_ERROR(timeout, "", taken.wait(Seconds(0.05)));
  StandInGpu::hold_kernels(false);
  CHECK(!has(describe(taken.wait(patience)), "timeout"));
  const Bytes canary = random_bytes(4096, 78);
  p.remote[0].write(canary);
  std::ignore = write.wait(patience);
  CHECK_SAME(p.remote[0].read(), canary);
}

TEST_CASE("a mapped write whose sender has given up never completes a lease", "[gpu]") {
  Bed bed("shm", StandInGpu::Traits{});
  Pairing p(bed, {.bytes = 4096, .kinds = {{Kind::gpu, Kind::gpu}}, .initiator = {.workers = 0}});
  const Lease lease = must(p.target.lease());
  StandInGpu::hold_kernels(true);
  const Transfer write =
      must(p.session.write(0, 0, 4096, {.notify = ByteView(), .lease = lease.token()}));
  REQUIRE(eventually([&] {
    p.initiator.step();
    return StandInGpu::counts().launches == 1;
  }));
  // The copy ends, but its source's owner has yet to say that the source stood.
  StandInGpu::hold_kernels(false);
  CHECK_ERROR(timeout, "", lease.wait(Seconds(0.1)));
  CHECK_OK(write.wait(patience));
  CHECK_OK(lease.wait(patience));
}

TEST_CASE("a mapped copy that cannot be launched fails alone", "[gpu]") {
  Bed bed("shm", StandInGpu::Traits{});
  Pairing p(bed, {.bytes = 4096, .kinds = {{Kind::gpu, Kind::gpu}}});
  StandInGpu::fail_next_launch();
  CHECK_ERROR(device, "launching the copy kernel",
              finish(GENERATE(true, false) ? p.session.read(0, 0, 64) : p.session.write(0, 0, 64)));
  check_both_ways(p);
}

}  // namespace
}  // namespace railio::test
