// How GPU memory is registered, flushed and staged, on the stand-in GPU.
#include "tests/support/bed.h"

namespace railio::test {
namespace {

using Role = Bed::Role;
using Traits = StandInGpu::Traits;

const std::vector on_gpus = {std::pair(Kind::gpu, Kind::gpu)};

TEST_CASE("GPU memory that RDMA cannot serve at all goes over TCP, and says so", "[gpu]") {
  Bed bed("sim:ionic", Traits{});
  const Options options{.backends = {"rdma", "tcp"}, .dmabuf = false, .packing = false};
  Pairing p(bed, {.kinds = {{Kind::host, Kind::gpu}}, .initiator = options, .target = options});
  CHECK(p.session.backend() == "tcp");
  CHECK(has(p.session.explain(), "cannot register GPU memory"));
  CHECK(p.initiator.stats().fallbacks == 1);
  check_both_ways(p);
}

TEST_CASE("writes to a GPU are flushed as that GPU needs, before they count", "[gpu]") {
  const GpuFlush flush = GENERATE(GpuFlush::none, GpuFlush::nic_read, GpuFlush::runtime_call);
  Bed bed("sim:mlx5",
          Traits{.vendor = flush == GpuFlush::nic_read ? GENERATE("cuda", "hip") : "cuda",
                 .flush = flush});
  Pairing p(bed, {.kinds = on_gpus});
  check_both_ways(p);
  CHECK((StandInGpu::counts().flush_calls > 0) == (flush == GpuFlush::runtime_call));
  // One on each of the four NICs.
  CHECK(bed.fabric().counts().loopback_qps == (flush == GpuFlush::nic_read ? 4 : 0));
  CHECK((StandInGpu::counts().launches == 0 &&
         StandInGpu::counts().made_synchronous == (bed.gpu()->name() == "cuda" ? 2 : 0)));
}

TEST_CASE("a GPU that the CPU reaches by another route than a NIC is always flushed", "[gpu]") {
  Bed bed("sim:mlx5", Traits{.flush = GpuFlush::none, .shares_host_page_tables = true});
  const IOEngine engine = bed.engine(Role::target);
  const Region region = bed.buffer(64, Kind::gpu).register_with(engine);
  CHECK(bed.fabric().counts().loopback_qps > 0);
}

TEST_CASE("the option gpu_flush overrules what the GPU says", "[gpu]") {
  const bool forced = GENERATE(true, false);
  Bed bed("sim:mlx5", Traits{.flush = forced ? GpuFlush::none : GpuFlush::nic_read});
  const IOEngine engine = bed.engine(Role::target, {.gpu_flush = forced});
  const Region region = bed.buffer(64, Kind::gpu).register_with(engine);
  CHECK((bed.fabric().counts().qps > 0) == forced);
}

TEST_CASE("over TCP, one launch on few blocks serves a whole frame of pages", "[gpu]") {
  Bed bed("tcp", Traits{.vendor = GENERATE("cuda", "hip")});
  // A window this small never changes, and so cuts no frame.
  const Options options{.window_bytes = 4096, .gpu_blocks = 3};
  Pairing p(bed, {.bytes = 512 << 10,
                  .kinds = {4, {Kind::second_gpu, Kind::gpu}},
                  .initiator = options,
                  .target = options});
  std::vector<std::uint32_t> pages(2048);
  for (std::size_t i = 0; i < pages.size(); ++i)
    pages[i] = static_cast<std::uint32_t>(i * 7 % 2048);
  REQUIRE_OK(finish(p.session.write_pages({pages, 256}, {pages, 256}, 256)));
  for (std::size_t pair = 0; pair < 4; ++pair) p.model(false, pair, 0, 0, 512 << 10);
  CHECK(p.difference() == "same");
  // Two frames, each gathered and scattered.
  CHECK((StandInGpu::counts().launches <= 4 && StandInGpu::counts().most_blocks == 3));
  CHECK(StandInGpu::current_device() == -1);
}

TEST_CASE("engines that send GPU pages to each other through one buffer do not stall", "[gpu]") {
  Bed bed("tcp", Traits{});
  const Options options{.frame_bytes = 64 << 10, .gpu_staging_bytes = 128 << 10};
  const Pairing there(
      bed, {.bytes = 6 << 20, .kinds = on_gpus, .initiator = options, .target = options});
  const Pairing back(bed, {.bytes = 6 << 20, .kinds = on_gpus}, there.target, there.initiator);
  REQUIRE_OK(wait_all(std::vector{must(there.session.write(0, 0, 6 << 20)),
                                  must(back.session.write(0, 0, 6 << 20))},
                      patience));
  CHECK_SAME(there.remote[0].read(), there.local_model[0]);
  CHECK_SAME(back.remote[0].read(), back.local_model[0]);
}

TEST_CASE("a kernel that cannot be launched spoils no other transfer, on either side", "[gpu]") {
  Bed bed("tcp", Traits{});
  const bool read = GENERATE(true, false);
  Pairing p(
      bed,
      {.bytes = 4096,
       .kinds = {GENERATE(std::pair(Kind::gpu, Kind::host), std::pair(Kind::host, Kind::gpu))}});
  StandInGpu::fail_next_launch();
  const Status result = finish(read ? p.session.read(0, 0, 4096) : p.session.write(0, 0, 4096));
  // A frame that cannot be filled breaks its lane, and so gets a second try.
  const bool retried = !read && p.local_regions[0].on_gpu();
  if (retried) CHECK((result && p.initiator.stats().chunks_retried == 1));
  if (!retried) CHECK_ERROR(device, "launching the copy kernel", result);
  // The destination is undefined now.
  p.local[0].write(p.local_model[0]);
  p.remote[0].write(p.remote_model[0]);
  check_both_ways(p);
}

TEST_CASE("with no kernel compiler, GPU memory is for RDMA alone", "[gpu]") {
  Bed bed("sim:mlx5", Traits{.has_compiler = false, .loads_embedded_code = false});
  const Options options{.backends = {"rdma", "tcp"}};
  Pairing p(bed, {.kinds = on_gpus, .initiator = options, .target = options});
  check_both_ways(p);
  CHECK_ERROR(
      unsupported, "compiler is missing",
      bed.engine(Role::target, {.backends = {"tcp"}}).register_address(p.remote[0].data(), 8));
}

TEST_CASE("a NIC that cannot reach the GPU leaves it to the others", "[gpu]") {
  Bed bed("sim:mlx5", Traits{});
  sim::Profile management = sim::profile("bnxt_re");
  management.dmabuf = false;
  const std::vector able(2, sim::profile("mlx5"));
  const std::vector mixed = {management, sim::profile("mlx5")};
  const bool ours = GENERATE(true, false);
  Pairing p(bed, {.kinds = on_gpus}, must(bed.try_engine(Role::initiator, {}, ours ? mixed : able)),
            must(bed.try_engine(Role::target, {}, ours ? able : mixed)));
  CHECK(settled(p.session).ends_with(ours ? "over sim1 to sim0, sim1" : "over sim0 to sim1, sim1"));
  check_both_ways(p);
}

TEST_CASE("pinned buffers that cannot be had do not cost RDMA its region", "[gpu]") {
  Bed bed("sim:mlx5", Traits{});
  // Their tables alone are more than the stand-in has.
  const Options options{
      .backends = {"rdma", "tcp"}, .frame_bytes = 4096, .gpu_staging_bytes = 96 << 20};
  Pairing p(bed, {.kinds = {{Kind::host, Kind::gpu}}, .target = options});
  check_both_ways(p);
}

}  // namespace
}  // namespace railio::test
