// How GPU memory gets onto NICs, on the stand-in GPU and simulated NICs.
#include <cerrno>

#include "engine/doctor/doctor.h"
#include "tests/support/bed.h"
#include "tests/support/machines.h"

namespace railio::test {
namespace {

IOEngine engine_on(Bed& bed, const std::vector<sim::Profile>& nics, const Options& options = {}) {
  return must(bed.try_engine(Bed::Role::target, options, nics));
}

Pairing between_gpus_on(Bed& bed, const sim::Profile& nic, const Options& options = {}) {
  return {bed,
          {.bytes = 200'000, .kinds = {{Kind::gpu, Kind::gpu}}},
          engine_on(bed, {nic}, options),
          engine_on(bed, {nic}, options)};
}

TEST_CASE("GPU memory registers by dma-buf or by peer memory, at interior pointers", "[gpu]") {
  const bool exports = GENERATE(true, false);
  const std::string vendor = GENERATE("cuda", "hip");
  Bed bed("sim:mlx5", StandInGpu::Traits{.vendor = vendor, .exports_dmabuf = exports});
  sim::Profile nic = sim::profile("mlx5");
  nic.dmabuf = GENERATE(true, false);
  nic.peer_memory = GENERATE(true, false);
  // Several MRs, each at an offset of its own in the dma-buf.
  nic.max_mr_size = 64 << 10;
  CAPTURE(exports, nic.dmabuf, nic.peer_memory);
  const bool by_dmabuf = exports && nic.dmabuf && !(vendor == "hip" && nic.peer_memory);
  if (by_dmabuf || nic.peer_memory) {
    Pairing p = between_gpus_on(bed, nic, {.fallback = false});
    check_both_ways(p);
    const auto counts = bed.fabric().counts();
    CHECK(((counts.dmabuf_mrs > 0) == by_dmabuf && (counts.peer_memory_mrs > 0) != by_dmabuf));
    return;
  }
  const IOEngine engine = engine_on(bed, {nic}, {.fallback = false});
  const Buffer buffer = bed.buffer(4096, Kind::gpu);
  const std::size_t descriptors = open_descriptors();
  const auto refused = engine.register_address(buffer.data(), buffer.size());
  CHECK_ERROR(unsupported, exports ? "by dma-buf (ibv_reg_dmabuf_mr failed" : "failed with",
              refused);
  CHECK_ERROR(unsupported, "by peer memory (ibv_reg_mr failed", refused);
  CHECK(open_descriptors() == descriptors);
}

TEST_CASE("a dma-buf never moves a region out of an AMD GPU's memory", "[gpu]") {
  StandInGpu::Traits traits{.vendor = "hip"};
  const char* reason = "it moves the memory from the GPU to the host";
  SECTION("by a trial") { traits.kernel_configuration = "CONFIG_PCI_P2PDMA=y\n"; }
  SECTION("while others free memory") { traits.freed_by_others = GENERATE(4U, 64U) << 20U; }
  SECTION("by the kernel's configuration") {
    traits.kernel_configuration = "CONFIG_PCI_P2PDMA=y\n# CONFIG_DMABUF_MOVE_NOTIFY is not set\n";
    reason = "this kernel lacks CONFIG_DMABUF_MOVE_NOTIFY";
  }
  SECTION("if nothing tells") {
    traits.has_sysfs = false;
    reason = "mem_info_gtt_used cannot be read";
  }
  Bed bed("sim:bnxt_re", traits);
  sim::Profile nic = sim::profile("bnxt_re");
  nic.pins_dmabufs = true;
  Pairing p = between_gpus_on(bed, nic);
  CHECK(!StandInGpu::is_evicted(p.local[0].data()));
  CHECK_THAT(p.session.explain(), ContainsText(reason));
  CHECK((p.session.path() == Path::packed && p.initiator.stats().fallbacks == 1));
  check_both_ways(p);

  const auto findings = must(detail::check_node(
      {.backends = {"rdma"}}, [&] { return bed.platform(std::vector{nic}); }, bed.gpu()));
  const auto found = std::ranges::find(findings, "gpu_memory", &Finding::check);
  REQUIRE(found != findings.end());
  CHECK((found->health == Health::broken && has(found->text, reason)));
}

TEST_CASE("a method that puts bytes in the wrong place is not used", "[gpu]") {
  Bed bed("sim:bnxt_re", StandInGpu::Traits{.vendor = "hip"});
  sim::Profile nic = sim::profile("bnxt_re");
  nic.ignores_dmabuf_offsets = true;
  Pairing p = between_gpus_on(bed, nic);
  CHECK_THAT(p.session.explain(), ContainsText("did not reach its place"));
  check_both_ways(p);
}

TEST_CASE("HIP's virtual memory registers part by part", "[gpu]") {
  Bed bed("sim:ionic", StandInGpu::Traits{.vendor = "hip"});
  const Options options{.fallback = false, .max_mr_bytes = GENERATE(0, 4096), .packing = false};
  // Within one part, across one seam, and across many.
  Pairing p(bed, {.bytes = GENERATE(2000U, 6000U, 100'000U),
                  .kinds = {{Kind::virtual_gpu, Kind::virtual_gpu}},
                  .initiator = options,
                  .target = options});
  CHECK(p.session.path() == Path::direct);
  check_both_ways(p);
}

TEST_CASE("a region is exported once for all NICs, and each is tried once", "[gpu]") {
  Bed bed("sim:mlx5", StandInGpu::Traits{});
  const IOEngine engine = engine_on(bed, std::vector(4, sim::profile("mlx5")));
  const Region first = bed.buffer(4096, Kind::gpu).register_with(engine);
  const std::uint64_t exports = StandInGpu::counts().dmabufs;
  const auto before = bed.fabric().counts();
  const Region second = bed.buffer(4096, Kind::gpu).register_with(engine);
  CHECK(StandInGpu::counts().dmabufs == exports + 1);
  CHECK(bed.fabric().counts().dmabuf_mrs == before.dmabuf_mrs + 4);
  CHECK(bed.fabric().counts().requests == before.requests);
}

TEST_CASE("if the GPU's BAR has room for one NIC, that is its nearest", "[gpu]") {
  Bed bed("sim:mlx5", StandInGpu::Traits{.pci_addresses = {"0000:CA:00.0", "0000:1B:00.0"}});
  bed.use_machine(machine_in("two-sockets.xml"));
  Pairing p(bed, {.bytes = 4096, .kinds = {{Kind::gpu, Kind::gpu}}},
            engine_on(bed, two_socket_nics()), engine_on(bed, two_socket_nics()));
  settled(p.session);
  bed.fabric().fail("reg_mr", ENOMEM, 1, 999);
  const Region region = bed.buffer(4096, Kind::gpu).register_with(p.initiator);
  bed.fabric().clear_failures();
  CHECK(settled(must(p.initiator.session(region, p.remote_regions[0]))).ends_with("over nic3"));
  CHECK(p.initiator.stats().fallbacks == 0);
}

TEST_CASE("losing the nearest NIC is a fall-back", "[gpu]") {
  Bed bed("sim:mlx5", StandInGpu::Traits{});
  bed.use_machine(machine_in("two-sockets.xml"));
  std::vector nics = two_socket_nics();
  sim::Profile& nearest = *std::ranges::find(nics, "nic0", &sim::Profile::device_name);
  nearest.dmabuf = nearest.peer_memory = false;
  CapturedLog log;
  Pairing p(bed, {.bytes = 4096, .kinds = {2, {Kind::gpu, Kind::gpu}}},
            engine_on(bed, nics, {.log_level = LogLevel::warning}),
            engine_on(bed, two_socket_nics()));
  CHECK_THAT(p.session.explain(), ContainsText("cannot use nic0: it cannot register GPU memory"));
  CHECK((p.initiator.stats().fallbacks == 2 && log.lines_with("farther NIC") == 1));
  CHECK_OK(finish(p.session.write(0, 0, 4096)));
  CHECK_ERROR(unsupported, "fallback is off",
              engine_on(bed, nics, {.fallback = false}).register_address(p.local[0].data(), 4096));
}

TEST_CASE("a flush that does not work shows at registration, and is not tried again", "[gpu]") {
  Bed bed("sim:mlx5", StandInGpu::Traits{});
  const Buffer buffer = bed.buffer(4096, Kind::gpu);
  const IOEngine engine = engine_on(bed, {sim::profile("mlx5")}, {.fallback = false});
  bed.fabric().set_link({0, 0}, sim::Fabric::Link::black_hole);
  CHECK_ERROR(unsupported, "cannot flush", engine.register_address(buffer.data(), 4096));
  const std::uint64_t requests = bed.fabric().counts().requests;
  CHECK_ERROR(unsupported, "cannot flush", engine.register_address(buffer.data(), 4096));
  CHECK(bed.fabric().counts().requests == requests);
}

}  // namespace
}  // namespace railio::test
