// What engines make of a machine: the NICs that sessions take, and where threads run.
#include <sched.h>

#include <filesystem>
#include <fstream>
#include <set>

#include "tests/support/bed.h"
#include "tests/support/machines.h"
#include "topology/numa.h"

namespace railio::test {
namespace {

std::string rails_between(Bed& bed, Kind local, Kind remote, const Options& options = {},
                          const std::vector<sim::Profile>& nics = two_socket_nics()) {
  Pairing p(bed, {.bytes = 1 << 16, .kinds = {{local, remote}}},
            must(bed.try_engine(Bed::Role::initiator, options, nics)),
            must(bed.try_engine(Bed::Role::target, options, nics)));
  check_both_ways(p);
  const std::string explanation = settled(p.session);
  return explanation.substr(explanation.find(" over ") + 6);
}

TEST_CASE("sessions take the NICs nearest to the memory at each end", "[rdma]") {
  Bed bed("sim:mlx5");
  bed.use_machine(machine_in("two-sockets.xml"), {1});
  CHECK(rails_between(bed, Kind::gpu, Kind::gpu) == "nic0");
  CHECK(rails_between(bed, Kind::gpu, Kind::second_gpu) == "nic0 to nic2");
  CHECK(rails_between(bed, Kind::host, Kind::host) == "nic2, nic3");
  CHECK(rails_between(bed, Kind::gpu, Kind::second_gpu, {}, two_socket_nics(true)) == "nic0, nic2");
  bed.use_machine(machine_in("two-sockets.xml"), {0});
  CHECK(rails_between(bed, Kind::host, Kind::host) == "nic0, nic1");
}

TEST_CASE("a GPU is known by its PCI address, whatever its number", "[rdma]") {
  const std::string vendor = GENERATE("hip", "cuda");
  Bed bed("sim:mlx5",
          StandInGpu::Traits{.vendor = vendor, .pci_addresses = {"0000:CA:00.0", "0000:1B:00.3"}});
  bed.use_machine(machine_in("two-sockets.xml"));
  CHECK(rails_between(bed, Kind::gpu, Kind::gpu) == "nic3");
  CHECK(rails_between(bed, Kind::second_gpu, Kind::second_gpu) == "nic1");
}

TEST_CASE("host memory can be pinned to NICs, by name or by position", "[rdma]") {
  Bed bed("sim:mlx5");
  bed.use_machine(machine_in("two-sockets.xml"), {0});
  CHECK(rails_between(bed, Kind::host, Kind::host, {.host_nics = {"nic3"}}) == "nic3");
  // By name, mgmt comes first.
  CHECK(rails_between(bed, Kind::host, Kind::host, {.host_nics = {"3"}}) == "nic2");
  CHECK(rails_between(bed, Kind::gpu, Kind::gpu, {.host_nics = {"nic3"}}) == "nic0");
  CHECK_ERROR(invalid_argument, "nic9 is not among the rails",
              bed.try_engine(Bed::Role::target, {.host_nics = {"nic9"}}));
  CapturedLog log;
  bed.engine(Bed::Role::target, {.log_level = LogLevel::warning, .host_nics = {"2"}});
  CHECK(log.lines_with("host_nics is ignored") == 1);
}

TEST_CASE("rail affinity at either end pairs only NICs at one position", "[rdma]") {
  Bed bed("sim:mlx5");
  bed.use_machine(machine_in("two-sockets.xml"));
  const bool at_target = GENERATE(false, true);
  const auto engine = [&](bool affinity) {
    return must(bed.try_engine(Bed::Role::target, {.rail_affinity = affinity}, two_socket_nics()));
  };
  Pairing p(bed, {.bytes = 1 << 16, .kinds = {{Kind::gpu, Kind::second_gpu}}}, engine(!at_target),
            engine(at_target));
  check_both_ways(p);
  CHECK(settled(p.session).ends_with("over nic0, nic2"));
}

TEST_CASE("with rail affinity, an end follows the other's pin, unless it has its own", "[rdma]") {
  Bed bed("sim:mlx5");
  bed.use_machine(machine_in("two-sockets.xml"), {0});
  const auto explanation = [&](const Options& target) {
    const Options initiator{.host_nics = {"nic3"}, .rail_affinity = true};
    Pairing p(bed, {.bytes = 1 << 16},
              must(bed.try_engine(Bed::Role::initiator, initiator, two_socket_nics())),
              must(bed.try_engine(Bed::Role::target, target, two_socket_nics())));
    check_both_ways(p);
    return settled(p.session);
  };
  CHECK(explanation({}).ends_with("over nic3"));
  CHECK_THROWS_WITH(explanation({.host_nics = {"nic1"}}), ContainsText("no pair of its rails"));
}

TEST_CASE("the lists and the map override the choice of NICs", "[rdma]") {
  Bed bed("sim:mlx5");
  bed.use_machine(machine_in("two-sockets.xml"), {0});
  const auto with = [&](const char* name, const char* value, Kind kind = Kind::gpu) {
    Options options;
    must(options.set(name, value));
    return rails_between(bed, kind, kind, options);
  };
  CHECK(with("exclude_nics", "nic0") == "nic1");
  CHECK(with("nics", "mgmt") == "mgmt");
  CHECK(with("nics", "nic[23]", Kind::host) == "nic2, nic3");
  CHECK(with("gpu_nics", "1a:00.0 = nic2 + mgmt") == "mgmt, nic2");
  CHECK(with("gpu_nics", "1a:00.0=nic3", Kind::second_gpu) == "nic2");
  CHECK(with("gpu_nics", "1b:00.0=nic0") == "nic1");
  CHECK(with("nics_per_session", "4", Kind::host) == "nic0, nic1, nic2, nic3");
  const auto start = [&](const Options& options) {
    return bed.try_engine(Bed::Role::target, options, two_socket_nics());
  };
  CHECK_ERROR(invalid_argument, "no GPU at 0000:77:00.0", start({.gpu_nics = {"77:00.0=nic0"}}));
  CHECK_ERROR(invalid_argument, "nic9 is not among", start({.gpu_nics = {"1a:00.0=nic9"}}));
  CHECK_ERROR(invalid_argument, "PCI address", start({.gpu_nics = {"0=nic0"}}));
  CHECK_ERROR(invalid_argument, "missing.xml: No such file", start({.topology = "missing.xml"}));
  CHECK_ERROR(invalid_argument, "none of this node's",
              start({.topology = topology_file("hidden-tree.nccl.xml")}));
  std::vector nics = two_socket_nics();
  nics[0].port_state = IBV_PORT_DOWN;
  CHECK(rails_between(bed, Kind::gpu, Kind::gpu, {.gpu_nics = {"1a:00.0=nic0+nic2"}}, nics) ==
        "nic2");
}

TEST_CASE("an NCCL file tells the engine what a VM hides", "[rdma]") {
  Bed bed("sim:mlx5", StandInGpu::Traits{.pci_addresses = {"0001:00:00.0", "0002:00:00.0"}});
  bed.use_machine({});
  std::vector nics(2, sim::profile("mlx5"));
  nics[0].pci = "0101:00:00.0";
  nics[1].pci = "0102:00:00.0";
  CHECK(rails_between(bed, Kind::gpu, Kind::gpu, {}, nics) == "sim0, sim1");
  CHECK(rails_between(bed, Kind::gpu, Kind::gpu,
                      {.topology = topology_file("hidden-tree.nccl.xml")}, nics) == "sim1");
}

/// The CPUs of each of the process's workers, once it has `count`.
std::multiset<topology::Cpus> cpus_of_workers(std::size_t count) {
  std::multiset<topology::Cpus> found;
  eventually([&] {
    found.clear();
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
      std::string name;
      std::getline(std::ifstream(task.path() / "comm"), name);
      cpu_set_t mask{};
      if (name != "railio-worker" ||
          sched_getaffinity(std::stoi(task.path().filename()), sizeof mask, &mask) != 0)
        continue;
      topology::Cpus cpus;
      for (unsigned cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
        if (CPU_ISSET(cpu, &mask)) cpus.push_back(cpu);
      }
      found.insert(cpus);
    }
    return found.size() == count;
  });
  return found;
}

TEST_CASE("workers and staging buffers follow the memory, within the allowed CPUs", "[two-cpus]") {
  using Workers = std::multiset<topology::Cpus>;
  const topology::Cpus all = topology::allowed_cpus();
  const topology::Cpus first{all.front()};
  const topology::Cpus last{all.back()};
  topology::Machine machine = machine_in("two-sockets.xml");
  machine.nodes[0].cpus = first;
  machine.nodes[1].cpus = last;
  Bed bed("tcp");
  bed.use_machine(machine, {0});
  SECTION("by default") {
    const IOEngine engine = bed.engine(Bed::Role::target, {.workers = 2});
    CHECK(cpus_of_workers(2) == Workers{all, all});
    const Region on_gpu = bed.buffer(64, Kind::second_gpu).register_with(engine);
    CHECK(cpus_of_workers(2) == Workers{last, last});
    CHECK(StandInGpu::counts().pinning_cpus == last);
    const Region on_host = bed.buffer(64).register_with(engine);
    CHECK(cpus_of_workers(2) == Workers{first, last});
    on_gpu.close();
    CHECK(cpus_of_workers(2) == Workers{first, first});
  }
  SECTION("not at all, if the option says so") {
    const IOEngine engine = bed.engine(Bed::Role::target, {.numa = false});
    const Region region = bed.buffer(64).register_with(engine);
    CHECK(cpus_of_workers(1) == Workers{all});
  }
  SECTION("never outside the CPUs that the engine started with") {
    topology::bind_thread(pthread_self(), last);
    const IOEngine engine = bed.engine(Bed::Role::target);
    topology::bind_thread(pthread_self(), all);
    const Region region = bed.buffer(64).register_with(engine);
    CHECK(cpus_of_workers(1) == Workers{last});
  }
  CHECK(topology::allowed_cpus() == all);
}

}  // namespace
}  // namespace railio::test
