
#include <sys/resource.h>

#include <algorithm>
#include <set>

#include "backends/rdma/discovery.h"
#include "backends/rdma/errors.h"
#include "backends/rdma/gpu_access.h"
#include "engine/base/findings.h"
#include "engine/base/nic_lists.h"
#include "engine/base/text.h"

namespace railio::rdma {
namespace {

class NodeChecker {
 public:
  NodeChecker(const BackendContext& backend, std::shared_ptr<GpuRuntime> gpu)
      : backend_(backend), gpu_(std::move(gpu)) {}

  void run(const std::shared_ptr<Verbs>& verbs) {
    const std::vector<KernelDevice> devices = verbs->kernel_devices();
    const auto found = find_ports(verbs, backend_);
    if (!found) return report(Health::broken, "gid", "", found.error());
    if (devices.empty() && found->empty()) return;
    findings.push_back({Health::ok, "libibverbs", "", "it is installed"});
    for (const KernelDevice& device : devices) check_listed(device, *found);
    for (const FoundPort& port : *found) check_port(port);
    if (verbs->is_fork_initialized() == IBV_FORK_DISABLED)
      report(Health::warning, "fork", "", fork_error());
    check_gid_rules(devices);
    if (mtus_.size() > 1) {
      findings.push_back({Health::warning, "mtu", "", "the ports of this node differ in their MTU",
                          "give all the interfaces one MTU; each pair of ports uses its lesser"});
    }
    const auto open = std::ranges::find_if(*found, [](auto& f) { return f.port.has_value(); });
    if (open != found->end()) check_memlock(*open->port->device);
  }

  std::vector<Finding> findings;

 private:
  void report(Health health, const char* check, const std::string& subject, const Error& error) {
    findings.push_back(detail::finding_from(health, check, subject, error,
                                            "check the driver, the firmware and the kernel log"));
    if (subject.empty() || health != Health::broken) return;
    findings.back().fix += "; if it is not meant to be used, list it in exclude_nics";
  }

  void check_listed(const KernelDevice& device, const std::vector<FoundPort>& found) {
    const bool listed = std::ranges::any_of(found, [&](const FoundPort& port) {
      return port.name == device.name || port.name.starts_with(device.name + ":");
    });
    if (listed || !is_allowed(device.name, backend_.options)) return;
    const Error error = unlisted_error(device);
    report(Health::broken, error.code == ErrorCode::denied ? "permissions" : "provider",
           device.name, error);
  }

  void check_gid_rules(const std::vector<KernelDevice>& devices) {
    for (const std::string& rule : *backend_.options.gid) {
      const std::size_t equals = rule.find('=');
      const std::string named = rule.substr(0, std::min(equals, rule.find(':')));
      const auto is_named = [&](const KernelDevice& device) {
        return detail::names_rail(named, device.name);
      };
      if (equals == std::string::npos || std::ranges::any_of(devices, is_named)) continue;
      findings.push_back({Health::warning, "gid", "",
                          fmt::format("the rule '{}' names no device of this node", rule),
                          "check the device's name in the option gid"});
    }
  }

  /// An unsupported kind of device is only a warning, since nothing on it is broken.
  void report_unusable(const std::string& name, const Error& error) {
    report(error.code == ErrorCode::unsupported ? Health::warning : Health::broken,
           error.code == ErrorCode::denied ? "permissions" : "device", name, error);
  }

  void check_port(const FoundPort& found) {
    if (!found.port) return report_unusable(found.name, found.port.error());
    const Port& port = *found.port;
    const auto attributes = port.attributes();
    if (!attributes) return report(Health::broken, "port", port.name, attributes.error());
    const bool roce = attributes->link_layer == IBV_LINK_LAYER_ETHERNET;
    const auto gids = port.gids();
    findings.push_back({Health::ok, "port", port.name,
                        fmt::format("active, {}, {:g} Gb/s", roce ? "RoCE" : "InfiniBand",
                                    port.bytes_per_second(gids ? gids->front() : Gid()) * 8e-9)});
    if (!check_gids(port, *attributes)) return;
    check_mtu(port, *attributes);
    if (roce && !port.device->is_soft_roce()) check_traffic_class(port);
    if (const auto fault = port.device->firmware_bug())
      report(Health::warning, "device", port.name, *fault);
    if (const auto prepared = prepare_port(port); !prepared)
      return report_unusable(port.name, prepared.error());
    if (gpu_) check_gpu_memory(port);
  }

  bool check_gids(const Port& port, const ibv_port_attr& attributes) {
    const auto table = port.gid_table(attributes);
    const auto usable =
        table.and_then([&](auto& all) { return port.rules.select(port.name, all); });
    if (!usable) {
      report(Health::broken, "gid", port.name, usable.error());
      return false;
    }
    const Gid& best = usable->front();
    Finding& finding = findings.emplace_back(
        Finding{Health::ok, "gid", port.name,
                fmt::format("it prefers {}, of the table {}", to_string(best), to_string(*table))});
    if (best.is_link_local() || best.type == IBV_GID_TYPE_ROCE_V1) {
      finding.health = Health::warning;
      finding.fix =
          "that crosses no router: give the interface an IP address, enable RoCE v2, and "
          "check the options gid and gid_index";
    } else if (best.foreign) {
      finding.health = Health::warning;
      finding.fix =
          "that address is of another network namespace, so its subnet is unknown: use the "
          "host's network, or give the container an interface on this NIC";
    }
    return true;
  }

  void check_mtu(const Port& port, const ibv_port_attr& attributes) {
    const auto bytes_of = [](ibv_mtu mtu) { return 128U << static_cast<unsigned>(mtu); };
    const unsigned active = bytes_of(attributes.active_mtu);
    const unsigned most = bytes_of(attributes.max_mtu);
    mtus_.insert(active);
    if (active >= most)
      return findings.push_back({Health::ok, "mtu", port.name, std::to_string(active)});
    findings.push_back(
        {Health::warning, "mtu", port.name,
         fmt::format("{}, where the NIC can do {}", active, most),
         fmt::format("if the switches allow it, raise the interface's MTU to {} or more",
                     most + 104)});
  }

  void check_traffic_class(const Port& port) {
    Finding& finding = findings.emplace_back(
        Finding{Health::ok, "traffic_class", port.name, std::to_string(port.traffic_class)});
    if (port.traffic_class != 0 || *backend_.options.traffic_class) return;
    finding.health = Health::warning;
    finding.text = "0, which on most RoCE networks is a class that drops packets";
    finding.fix =
        "set the option traffic_class or NCCL_IB_TC to the network's lossless class, as "
        "DSCP times 4; if 0 is meant, set traffic_class to 0";
  }

  /// One working registration method is enough.
  void check_gpu_memory(const Port& port) {
    const Memory::Gpu gpu{gpu_, 0, 0};
    const Status by_dmabuf = try_gpu_method(port, gpu, GpuMethod::dmabuf);
    const Status by_module = try_gpu_method(port, gpu, GpuMethod::peer_memory);
    const auto say = [](const auto& made) {
      return made ? "works" : fmt::format("does not work ({})", made.error().message);
    };
    const bool works = by_dmabuf || by_module;
    findings.push_back(
        {works ? Health::ok : Health::broken, "gpu_memory", port.name,
         fmt::format("dma-buf {}, and peer memory {}", say(by_dmabuf), say(by_module)),
         works ? ""
               : "for dma-buf, use Linux 5.12 or later with amdgpu or NVIDIA's open "
                 "driver; or load the peer-memory module (nvidia-peermem, or AMD's own amdgpu)"});
  }

  void check_memlock(const Device& device) {
    constexpr rlim_t largest_trial = 256 << 20;
    rlimit limit{};
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
      return findings.push_back({Health::ok, "memlock", "", "locked memory is unlimited"});
    const std::string text =
        fmt::format("the locked-memory limit is {} KiB", limit.rlim_cur / 1024);
    // Only trying tells whether the limit binds this process: root in a container may not be
    // exempt.
    const bool small = limit.rlim_cur <= largest_trial;
    if (small && PinnedBuffer::create(device, limit.rlim_cur + Port::scratch_bytes))
      return findings.push_back({Health::ok, "memlock", "", text + ", but this process is exempt"});
    findings.push_back({small ? Health::broken : Health::warning, "memlock", "",
                        text + ", and host memory counts against it once for each NIC",
                        std::string(raise_memlock)});
  }

  const BackendContext& backend_;
  const std::shared_ptr<GpuRuntime> gpu_;
  std::set<unsigned> mtus_;
};

}  // namespace

std::vector<Finding> examine(const Result<std::shared_ptr<Verbs>>& verbs,
                             const BackendContext& backend,
                             const std::shared_ptr<GpuRuntime>& gpu) {
  if (!verbs && verbs.error().code == ErrorCode::not_found) return {};
  if (!verbs) {
    return {detail::finding_from(Health::broken, "libibverbs", "", verbs.error(),
                                 "install rdma-core 32 or later")};
  }
  NodeChecker checker(backend, gpu);
  checker.run(*verbs);
  return std::move(checker.findings);
}

}  // namespace railio::rdma
