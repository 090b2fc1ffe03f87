// What the doctor finds on simulated nodes.
#include "engine/doctor/doctor.h"

#include <fmt/core.h>

#include <cerrno>

#include "backends/rdma/rdma_backend.h"
#include "tests/support/bed.h"
#include "tests/support/machines.h"

namespace railio::test {
namespace {

/// Each finding that is not ok, on a line. Each must have a fix.
std::string troubles(const std::vector<Finding>& findings) {
  std::string text;
  for (const auto& [health, check, subject, what, fix] : findings) {
    CHECK(fix.empty() == (health == Health::ok));
    if (health == Health::ok) continue;
    text += fmt::format("{} {} {}: {}: {}\n", to_string(health), check, subject, what, fix);
  }
  return text;
}

std::vector<Finding> examine_node(Bed& bed, const std::vector<sim::Profile>& nics,
                                  const Options& options = {}, bool with_gpu = false) {
  Result<std::shared_ptr<GpuRuntime>> gpu = tl::unexpected(Error{ErrorCode::not_found, "no GPU"});
  if (with_gpu) gpu = bed.gpu();
  return must(detail::check_node(
      options, [&] { return bed.platform(nics); }, gpu));
}

/// Without the finding on the locked-memory limit, which is the real machine's.
std::string node_troubles(std::vector<Finding> findings) {
  std::erase_if(findings, [](const Finding& finding) { return finding.check == "memlock"; });
  return troubles(findings);
}

TEST_CASE("a sound node passes every check, with a transfer on each NIC and GPU", "[rdma]") {
  Bed bed("sim:mlx5");
  bed.use_machine({});
  const auto findings =
      examine_node(bed, {sim::profile("mlx5"), sim::profile("bnxt_re")}, {}, true);
  CHECK(node_troubles(findings).empty());
  const auto count = [&](const char* check) {
    return std::ranges::count(findings, check, &Finding::check);
  };
  CHECK((count("port") == 2 && count("gid") == 2 && count("mtu") == 2 && count("gpu_memory") == 2));
  CHECK((count("memlock") == 1 && count("loopback") == 4 && count("gpu_loopback") == 6));
}

TEST_CASE("each fault of a NIC has a finding of its own", "[rdma]") {
  Bed bed("sim:mlx5");
  bed.use_machine({});
  sim::Profile nic = sim::profile("mlx5");
  Options options;
  std::string expected;
  const auto fault = [&](const char* finding, const std::function<void()>& cause) {
    DYNAMIC_SECTION(finding) {
      cause();
      expected = finding;
    }
  };
  fault("broken port sim1: port 1 is not active", [&] { nic.port_state = IBV_PORT_DOWN; });
  fault("broken permissions sim1: it is in sysfs, but this user may not open",
        [&] { nic.access_error = EACCES; });
  fault("warning device sim1: it has no reliable connections", [&] { nic = sim::profile("efa"); });
  fault("warning device sim1: it is iWARP", [&] { nic = sim::profile("iwarp"); });
  fault("warning gid sim1: it prefers 1: fe80::", [&] { nic.ipv4 = false; });
  fault("broken gid sim1: it has no GID that fits 'sim1=3'", [&] { options.gid = {"sim1=3"}; });
  fault("warning mtu sim1: 1024, where the NIC can do 4096", [&] { nic.mtu = IBV_MTU_1024; });
  fault("broken loopback sim1", [&] { nic.switch_mtu = IBV_MTU_256; });
  fault("broken gpu_memory sim1: dma-buf does not work",
        [&] { nic.dmabuf = nic.peer_memory = false; });
  fault("warning topology sim1: at 40 Gb/s", [&] { nic.gigabits = 40; });
  fault("warning traffic_class sim1: 0, which", [&] { nic.traffic_class.reset(); });
  fault("broken device sim1: firmware 1.117.5-a-77", [&] {
    nic = sim::profile("ionic");
    nic.firmware = "1.117.5-a-77";
  });
  fault("warning device sim1: firmware 1.117.5-a-196", [&] {
    nic = sim::profile("ionic");
    nic.firmware = "1.117.5-a-196";
  });
  const std::string found =
      node_troubles(examine_node(bed, {sim::profile("mlx5"), nic}, options, has(expected, "gpu")));
  INFO(found);
  CHECK((has(found, expected) && !has(found, " sim0:")));
  options.exclude_nics = {"sim1"};
  CHECK(node_troubles(examine_node(bed, {sim::profile("mlx5"), nic}, options)).empty());
}

TEST_CASE("a missing library, provider, device file and GPU runtime are told apart", "[rdma]") {
  Bed bed("sim:mlx5");
  bed.use_machine({});
  sim::Profile nic = sim::profile("mlx5");
  CHECK(node_troubles(examine_node(bed, {})).empty());
  CHECK(has(node_troubles(examine_node(bed, {}, {.backends = {"rdma"}})), "broken backend rdma"));
  bed.fabric().fail("is_fork_initialized", 1);
  CHECK(has(node_troubles(examine_node(bed, {nic})), "RDMAV_FORK_SAFE"));
  bed.fabric().fail("get_device_list", ENOSYS, 0, 1000);
  CHECK(has(node_troubles(examine_node(bed, {nic})),
            "broken provider sim0: it is in sysfs, but libibverbs has no provider"));
  nic.access_error = ENOENT;
  CHECK(has(node_troubles(examine_node(bed, {nic})), "uverbs0 is missing: give a container"));

  const auto without_library = [&] {
    detail::Platform platform = bed.platform();
    platform.backends.front() = rdma::backend_factory([] {
      return tl::unexpected(Error{ErrorCode::unsupported, "no libibverbs"});
    });
    return platform;
  };
  CHECK(has(troubles(must(detail::check_node({}, without_library, bed.gpu()))),
            "broken libibverbs : no libibverbs: install"));
  bed.use_machine(machine_in("two-sockets.xml"));
  CHECK(has(node_troubles(examine_node(bed, {})), "broken gpu : GPUs on the PCI bus: 4"));
}

TEST_CASE("the matrix shows which rails reach a peer's, and only a lonely rail is broken",
          "[rdma]") {
  Bed bed("sim:mlx5");
  std::vector near(2, sim::profile("mlx5"));
  near[1].network = near[1].subnet = 1;
  std::vector far = {near[1], near[0]};
  const bool miscabled = GENERATE(false, true);
  if (miscabled) far[0].network = 7;
  const IOEngine peer = must(bed.try_engine(Bed::Role::target, {}, far));
  const PeerReport report = must(detail::check_peer(peer.endpoint(), {.backends = {"rdma"}},
                                                    [&] { return bed.platform(near); }));
  REQUIRE(report.matrices.size() == 1);
  const auto& cells = report.matrices[0].cells;
  CHECK((cells[0][0].error && !cells[0][1].error && cells[0][1].paired && cells[1][1].error));
  CHECK((cells[1][0].error.has_value() == miscabled && cells[1][0].paired != miscabled));
  const std::string found = troubles(report.findings);
  INFO(found);
  CHECK((miscabled ? has(found, "broken rail sim1") : found.empty()));
}

TEST_CASE("a port that is down at the peer is broken, and named", "[rdma]") {
  Bed bed("sim:mlx5");
  std::vector far(2, sim::profile("mlx5"));
  far[1].port_state = IBV_PORT_DOWN;
  const IOEngine peer = must(bed.try_engine(Bed::Role::target, {}, far));
  const PeerReport report =
      must(detail::check_peer(peer.endpoint(), {}, [&] { return bed.platform(); }));
  CHECK(has(troubles(report.findings), "broken rail the peer's: sim1: port 1 is not active"));
}

}  // namespace
}  // namespace railio::test
