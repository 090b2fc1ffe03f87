// What real NICs and their sites need beyond the verbs specification, on simulated NICs.
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "tests/support/machines.h"
#include "tests/support/simulation.h"

namespace railio::test {
namespace {

Pairing between(Bed& bed, const std::vector<sim::Profile>& near,
                const std::vector<sim::Profile>& far, const Options& options = {}) {
  return {bed,
          {},
          must(bed.try_engine(Bed::Role::initiator, options, near)),
          must(bed.try_engine(Bed::Role::target, options, far))};
}

unsigned deepest_read(Bed& bed) {
  unsigned most = 0;
  for (const auto& each : bed.fabric().connections()) {
    most = std::max<unsigned>(most, each.attributes.max_rd_atomic);
  }
  return most;
}

TEST_CASE("large regions are pinned on all NICs at once", "[rdma]") {
  Bed bed("sim:mlx5");
  const IOEngine engine = bed.engine(Bed::Role::target, {.packing = false});
  bed.buffer(4096).register_with(engine);
  CHECK(bed.fabric().counts().registering_threads.size() == 1);
  bed.buffer(4 << 20).register_with(engine);
  CHECK(bed.fabric().counts().registering_threads.size() == 2);
}

TEST_CASE("a registration fails with its nearest NIC, and leaves the spares alone", "[rdma]") {
  Bed bed("sim:mlx5");
  std::vector nics(2, sim::profile("mlx5"));
  nics[0].gigabits = 10;
  Pairing p = between(bed, nics, nics, {.fallback = false});
  settled(p.session);
  const Buffer buffer = bed.buffer(4096);
  bed.fabric().fail("reg_mr", EIO, 1);
  const Region region = buffer.register_with(p.initiator);
  CHECK_OK(finish(p.initiator.write(region, 0, p.remote_regions[0], 0, 4096)));
  CHECK_ERROR(device, "sim1: ibv_reg_mr failed", p.initiator.register_address(buffer.data(), 4096));
}

TEST_CASE("READs are rationed only where responder slots prove scarce", "[rdma]") {
  Bed bed("sim:ionic");
  sim::Profile nic = sim::profile("ionic");
  const bool scarce = GENERATE(false, true);
  if (scarce) nic.true_responder_slots = 16;
  Pairing p = between(bed, {nic}, {nic});
  CHECK(has(settled(p.session), "2 lanes"));
  CHECK(deepest_read(bed) == (scarce ? 1 : 16));
  CHECK(has(p.session.explain(), "714 B, or 7500 B in reads") == scarce);

  // Pages of a size that only so few READs at a time make slow.
  std::vector<std::uint32_t> pages(128);
  std::ranges::generate(pages, [next = 0U]() mutable { return next++ * 2; });
  REQUIRE_OK(finish(p.session.write_pages({pages, 4096}, {pages, 4096}, 4096)));
  CHECK(total_of(p.initiator).bytes_on(Path::packed) == 0);
  REQUIRE_OK(finish(p.session.read_pages({pages, 4096}, {pages, 4096}, 4096)));
  CHECK((total_of(p.initiator).bytes_on(Path::packed) > 0) == scarce);
}

TEST_CASE("firmware that can lose part of a READ gets one at a time", "[rdma]") {
  Bed bed("sim:ionic");
  sim::Profile faulty = sim::profile("ionic");
  faulty.firmware = GENERATE("1.117.5-a-56", "1.117.5-a-196");
  const bool is_target = GENERATE(false, true);
  const sim::Profile sound = sim::profile("ionic");
  CapturedLog log;
  settled(between(bed, {is_target ? sound : faulty}, {is_target ? faulty : sound},
                  {.log_level = LogLevel::warning})
              .session);
  CHECK((deepest_read(bed) == 1 && log.lines_with("update the firmware") == 1));
}

TEST_CASE("firmware that can lose part of a lone READ is used only on request", "[rdma]") {
  Bed bed("sim:ionic");
  sim::Profile faulty = sim::profile("ionic");
  faulty.firmware = "1.117.5-a-77";
  CHECK_ERROR(unsupported, "update the firmware",
              bed.try_engine(Bed::Role::target, {}, {{faulty}}));
  CHECK_ERROR(unsupported, "update the firmware",
              bed.try_engine(Bed::Role::target, {.read_depth = 16}, {{faulty}}));
  settled(between(bed, {faulty}, {faulty}, {.read_depth = 1}).session);
  CHECK(deepest_read(bed) == 1);
}

TEST_CASE("ionic gathers two pieces, and each lowered limit is logged once", "[rdma]") {
  Bed bed("sim:ionic");
  CapturedLog log;
  const std::vector nics = {sim::profile("ionic")};
  Pairing p = between(
      bed, nics, nics,
      {.log_level = LogLevel::warning, .send_queue_depth = 60'000, .max_sge = 8, .packing = false});
  REQUIRE_OK(finish(p.session.write_pages({{0, 2, 4, 6}, 64}, {{0, 1, 2, 3}, 64}, 64)));
  CHECK(has(settled(p.session), "2 lanes"));
  CHECK(log.lines_with("max_sge is lowered from 8 to 2") == 1);
  CHECK(log.lines_with("send_queue_depth is lowered from 60000 to 32767") == 1);
  CHECK(log.lines_with("") == 2);
}

TEST_CASE("the traffic class is the option, or NCCL's, or the port's", "[rdma]") {
  struct Case {
    const char* option;
    const char* variable;
    std::optional<std::uint8_t> port;
    int expected;
  };
  const Case c = GENERATE(Case{"0", "96", 41, 0}, Case{"auto", " 96 ", 41, 96},
                          Case{"auto", "0x68", 41, 104}, Case{"auto", "-1", 41, 41},
                          Case{"auto", "lossless", 41, 41}, Case{"auto", "", {}, 0});
  CAPTURE(c.option, c.variable);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread runs
  setenv("NCCL_IB_TC", c.variable, 1);
  {
    Bed bed("sim:mlx5");
    CapturedLog log;
    Options options{.log_level = LogLevel::warning};
    must(options.set("traffic_class", c.option));
    sim::Profile nic = sim::profile("mlx5");
    nic.traffic_class = c.port;
    between(bed, {nic}, {nic}, options);
    CHECK(bed.fabric().connections().at(0).attributes.ah_attr.grh.traffic_class == c.expected);
    CHECK((log.lines_with("NCCL_IB_TC is ignored") > 0) == has(c.variable, "lossless"));
  }
  unsetenv("NCCL_IB_TC");  // NOLINT(concurrency-mt-unsafe): as above
}

TEST_CASE("both ends run with the ECE options that they share", "[rdma]") {
  Bed bed("sim:mlx5");
  sim::Profile far = sim::profile("mlx5");
  Options options{.qps_per_nic = 1};
  std::uint32_t expected = 0;
  SECTION("all") { expected = 0x3; }
  SECTION("some") {
    far.ece = 0x6;
    expected = 0x2;
  }
  SECTION("none") { far = sim::profile("bnxt_re"); }
  SECTION("if the target is refused") { bed.fabric().fail("set_ece", EINVAL); }
  SECTION("if it is off") { options.ece = false; }
  Pairing p = between(bed, {sim::profile("mlx5")}, {far}, options);
  check_both_ways(p);
  REQUIRE(bed.fabric().connections().size() == 2);
  for (const auto& each : bed.fabric().connections()) CHECK(each.ece == expected);
}

TEST_CASE("a RoCE rail is as fast as its interface, whatever the port says", "[rdma]") {
  Bed bed("sim:ionic");
  std::vector nics(2, sim::profile("ionic"));
  // A front-end NIC, and a rail that an older kernel reports at 100 Gb/s.
  nics[0].gigabits = nics[0].interface_gigabits = 200;
  nics[1].gigabits = 100;
  nics[1].interface_gigabits = 800;
  CHECK(settled(between(bed, nics, nics).session).ends_with("2 lanes over sim1"));
}

TEST_CASE("a port's speed and traffic class are read from sysfs", "[rdma]") {
  std::string device = std::filesystem::temp_directory_path() / "railio-XXXXXX";
  REQUIRE(mkdtemp(device.data()) != nullptr);
  const auto write = [&](const std::filesystem::path& file, const char* text) {
    std::filesystem::create_directories((device / file).parent_path());
    std::ofstream(device / file) << text;
  };
  write("ports/1/rate", "800 Gb/sec (4X XDR)\n");
  write("tc/1/traffic_class", "Global tclass=106\n");
  write("ports/2/rate", "2.5 Gb/sec (1X SDR)\n");
  write("tc/2/traffic_class", "tclass=32,dst_ip=10.0.0.1\n");
  const std::array ports = {rdma::read_kernel_port(device, 1), rdma::read_kernel_port(device, 2),
                            rdma::read_kernel_port(device, 3)};
  std::filesystem::remove_all(device);
  CHECK((ports[0].bytes_per_second == 100e9 && ports[0].traffic_class == 106));
  CHECK((ports[1].bytes_per_second == 2.5e9 / 8 && !ports[1].traffic_class));
  CHECK((ports[2].bytes_per_second == 0 && !ports[2].traffic_class));
}

TEST_CASE("a GID table may be longer than one query can be", "[rdma]") {
  Bed bed("sim:mlx5");
  sim::Profile nic = sim::profile("mlx5");
  nic.gid_table_length = 4096;
  CHECK_OK(bed.try_engine(Bed::Role::target, {}, std::vector{nic}));
}

TEST_CASE("a lost last packet costs no lane", "[faults]") {
  Simulation s("mlx5", 1 << 20, {.backends = {"rdma"}});
  const bool read = GENERATE(false, true);
  check_both_ways(s.p);
  s.world.fabric().lose_next_tail();
  const Seconds start = s.world.elapsed();
  REQUIRE_OK(finish(read ? s.p.session.read(0, 0, 100) : s.p.session.write(0, 0, 100)));
  // It did wait, but not for the NIC's timer.
  CHECK((s.world.elapsed() - start > Seconds(0.05) && s.world.elapsed() - start < Seconds(0.1)));
  CHECK((s.rail().stalls == 0 && s.p.initiator.stats().chunks_retried == 0));
}

TEST_CASE("a rail that is throttled a thousandfold shows its progress, and is kept", "[faults]") {
  sim::Profile nic = sim::profile("mlx5");
  nic.bytes_per_second = 20e9;
  Simulation s({nic}, {nic}, {.backends = {"rdma"}}, 16 << 20);
  for (int round = 0; round < 3; ++round) REQUIRE_OK(finish(s.p.session.write(0, 0, 16 << 20)));
  s.world.fabric().set_rate({0, 0}, 20e6);
  REQUIRE_OK(finish(s.p.session.write(0, 0, 16 << 20)));
  CHECK(s.rail().stalls == 0);
}

}  // namespace
}  // namespace railio::test
