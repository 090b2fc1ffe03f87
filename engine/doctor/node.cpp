#include <iterator>

#include "engine/api/environment.h"
#include "engine/base/findings.h"
#include "engine/doctor/doctor.h"
#include "engine/transport/transport.h"

namespace railio {
namespace detail {
namespace {

class NodeCheck {
 public:
  NodeCheck(Options options, const PlatformSource& platforms, Platform platform,
            Result<std::shared_ptr<GpuRuntime>> gpu)
      : options_(std::move(options)),
        platforms_(platforms),
        platform_(std::move(platform)),
        gpu_(std::move(gpu)) {}

  Result<std::vector<Finding>> run() {
    RAILIO_TRY_GET(factories, allowed_backends(platform_.backends, options_));
    for (std::string& warning : ignored_variables()) {
      findings_.push_back(
          {Health::warning, "options", "", std::move(warning), "mend its name, or unset it"});
    }
    for (const BackendFactory& factory : factories) check_backend(factory);
    const Result<Topology> topology = inspect_topology(options_, platform_);
    check_topology(topology);
    check_gpu_runtime(topology ? topology->gpus.size() : 0);
    for (const std::string& backend : started_) check_gpu_transfers(backend);
    return std::move(findings_);
  }

 private:
  /// For an engine that has this backend alone.
  Options only(const std::string& backend) const {
    Options options = options_;
    options.backends = {backend};
    if (backend != backend_with_nics_)
      options.host_nics = options.gpu_nics = std::vector<std::string>();
    return options;
  }

  void check_backend(const BackendFactory& factory) {
    const BackendContext context = bare_context(options_, platform_);
    if (factory.examine) {
      std::ranges::move(factory.examine(context, gpu_.value_or(nullptr)),
                        std::back_inserter(findings_));
    }
    auto backend = factory.create(context);
    if (const auto absence = backend ? (*backend)->why_no_rails() : std::nullopt)
      backend = fail(*absence);
    if (!backend) {
      const bool merely_absent =
          backend.error().code == ErrorCode::not_found && options_.backends->empty();
      if (merely_absent) {
        findings_.push_back({Health::ok, "backend", factory.name,
                             backend.error().message + ", so sessions use the next backend"});
      } else if (!any_broken()) {
        findings_.push_back(finding_from(Health::broken, "backend", factory.name, backend.error(),
                                         "mend that, or leave it out of the option backends"));
      }
      return;
    }
    started_.push_back(factory.name);
    std::vector<RailInfo> rails = (*backend)->rails();
    // A connection to this node itself passes through none of its interfaces.
    if (std::ranges::any_of(rails, &RailInfo::follows_control))
      std::erase_if(rails, std::not_fn(&RailInfo::follows_control));
    const bool has_nics = (*backend)->path() == Path::direct;
    if (has_nics && backend_with_nics_.empty()) backend_with_nics_ = factory.name;
    backend->reset();
    for (const RailInfo& rail : rails) {
      Options options = only(factory.name);
      options.host_nics = options.gpu_nics = std::vector<std::string>();
      options.topology = "";
      if (has_nics) options.nics = {rail.name};
      add_transfer("loopback", rail.name, loop_back(options, platforms_));
    }
  }

  bool any_broken() const {
    return std::ranges::count(findings_, Health::broken, &Finding::health) > 0;
  }

  void add_transfer(std::string check, std::string subject, const Result<std::string>& route) {
    findings_.push_back(route ? Finding{Health::ok, std::move(check), std::move(subject),
                                        "a write and a read came back whole, by " + *route}
                              : finding_from(Health::broken, std::move(check), std::move(subject),
                                             route.error(), "check the driver and the kernel log"));
  }

  void check_topology(const Result<Topology>& topology) {
    if (!topology) {
      // A backend that cannot start has already been reported.
      if (started_.empty() || topology.error().message.starts_with("option nics")) return;
      return findings_.push_back(finding_from(
          Health::broken, "topology", "", topology.error(),
          "correct the option, or check that /sys is mounted; railio topo shows more"));
    }
    findings_.push_back(
        {Health::ok, "topology", "",
         fmt::format("GPUs: {}, usable NICs: {}, NUMA nodes: {}", topology->gpus.size(),
                     topology->nics.size(), topology->numa_nodes.size())});
    for (const Topology::Nic& nic : topology->nics) {
      if (!nic.slow) continue;
      findings_.push_back(
          {Health::warning, "topology", nic.name,
           fmt::format("at {:.0f} Gb/s it is far slower than other NICs, so it is only a spare",
                       nic.bytes_per_second * 8e-9),
           "for a management NIC, list it in exclude_nics; else check its cable and its PCI slot"});
    }
    for (const Topology::Memory& gpu : topology->gpus) {
      const auto chosen = std::ranges::find(gpu.links, true, &Topology::Link::chosen);
      if (chosen == gpu.links.end() || chosen->distance != "machine") continue;
      findings_.push_back({Health::warning, "topology", gpu.pci,
                           "no usable NIC is known to be near this GPU",
                           "in a VM, give the cloud's NCCL topology file as the option topology; "
                           "else check that the GPU's own NIC is up, or set gpu_nics"});
    }
  }

  void check_gpu_runtime(std::size_t gpus_on_bus) {
    if (gpu_) {
      findings_.push_back({Health::ok, "gpu", std::string((*gpu_)->name()),
                           fmt::format("GPUs that this process sees: {}", gpu_count())});
    } else if (gpus_on_bus == 0) {
      findings_.push_back({Health::ok, "gpu", "", "this node has no GPU"});
    } else {
      findings_.push_back(
          {Health::broken, "gpu", "",
           fmt::format("GPUs on the PCI bus: {}, but the runtime gives {}", gpus_on_bus,
                       gpu_.error().message),
           "install ROCm 6 or later, or NVIDIA's driver; give a container /dev/kfd "
           "and /dev/dri, or --gpus; check HIP_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES"});
    }
  }

  int gpu_count() const { return gpu_ ? (*gpu_)->device_count().value_or(0) : 0; }

  void check_gpu_transfers(const std::string& backend) {
    for (int device = 0; device < gpu_count(); ++device) {
      add_transfer("gpu_loopback", (*gpu_)->pci_address(device).value_or(std::to_string(device)),
                   loop_back(only(backend), platforms_, *gpu_, device));
    }
  }

  const Options options_;
  const PlatformSource& platforms_;
  const Platform platform_;
  const Result<std::shared_ptr<GpuRuntime>> gpu_;
  std::vector<std::string> started_;
  std::string backend_with_nics_;
  std::vector<Finding> findings_;
};

}  // namespace

Result<std::vector<Finding>> check_node(const Options& options, const PlatformSource& platforms,
                                        const Result<std::shared_ptr<GpuRuntime>>& gpu) {
  RAILIO_TRY_GET(resolved, options.resolved());
  RAILIO_TRY_GET(platform, platforms());
  return NodeCheck(std::move(resolved), platforms, std::move(platform), gpu).run();
}

}  // namespace detail

std::string_view to_string(Health health) {
  constexpr std::array names = {"ok", "warning", "broken"};
  return names[static_cast<std::size_t>(health)];
}

Result<std::vector<Finding>> check_node(const Options& options) {
  return detail::check_node(options, detail::system_platform, load_gpu_runtime());
}

}  // namespace railio
