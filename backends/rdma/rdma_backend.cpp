#include "backends/rdma/rdma_backend.h"

#include <algorithm>
#include <deque>

#include "backends/rdma/description.h"
#include "backends/rdma/discovery.h"
#include "backends/rdma/errors.h"
#include "backends/rdma/rail.h"
#include "engine/base/mutex.h"

namespace railio::rdma {
namespace {

RailDescription description_of(std::vector<Gid> gids, const Options& options) {
  gids.resize(std::min(gids.size(), RailDescription::max_gids));
  return {gids.front().bond_members, std::move(gids), *options.rail_affinity};
}

/// On Soft-RoCE, a small request costs about as much as a full packet. Real NICs get 0, the
/// default.
double requests_per_second(const Device& device, const ibv_port_attr& port, double rate) {
  if (!device.is_soft_roce()) return 0;
  return rate / (128U << static_cast<unsigned>(port.active_mtu));
}

class RdmaBackend final : public Backend {
 public:
  RdmaBackend(std::vector<UsablePort>&& ports, Verbs& verbs, const BackendContext& context)
      : context_(context) {
    const std::vector<KernelDevice> known = verbs.kernel_devices();
    for (auto& [port, state] : ports) {
      Device* device = port.device.get();
      if (std::ranges::count(devices_, device) == 0) devices_.push_back(device);
      const auto in_sysfs = std::ranges::find(known, device->name(), &KernelDevice::name);
      const double rate = port.bytes_per_second(state.gids.front());
      infos_.push_back({port.name, in_sysfs != known.end() ? in_sysfs->pci : "", rate,
                        requests_per_second(*device, state.attributes, rate)});
      names_.push_back(port.name);
      descriptions_.push_back(description_of(std::move(state.gids), context.options));
      rails_.emplace_back(std::move(port));
    }
  }

  Path path() const override { return Path::direct; }
  std::vector<RailInfo> rails() const override { return infos_; }

  Bytes describe() const override {
    std::vector<RailDescription> fresh = descriptions();
    for (std::size_t rail = 0; rail < rails_.size(); ++rail) {
      if (auto gids = rails_[rail].port().gids())
        fresh[rail] = description_of(std::move(*gids), context_.options);
    }
    const detail::MutexLock lock(mutex_);
    return encode(descriptions_ = std::move(fresh));
  }

  Result<std::vector<RailPair>> pairs(const PeerRails& peer) const override {
    RAILIO_TRY_GET(theirs, decode_rails(peer.description));
    theirs.resize(peer.names.size());
    auto found = pair_rails({names_, descriptions()}, {peer.names, theirs}, context_.options);
    if (!found.empty()) return found;
    return fail(ErrorCode::unsupported,
                "no two ports (with rail_affinity, none at one position) have GIDs of one kind: "
                "one side has only InfiniBand and the other only "
                "RoCE, or they differ in RoCE or IP version; compare railio doctor on both");
  }

  Result<std::unique_ptr<Registration>> register_memory(const Memory& memory) override {
    return register_on_rails(rails_, memory);
  }

  Result<std::unique_ptr<Lane>> open_lane(LaneSpec spec) override {
    const Route& route = spec.route;
    if (!spec.initiator) return make_lane(rails_[route.rail], spec, 0, {});
    RAILIO_TRY_GET(theirs, decode_rails(spec.peer_description));
    theirs.resize(route.peer_rail + 1);
    const bool bonded =
        std::max(descriptions()[route.rail].bond_members, theirs.back().bond_members) > 1;
    // The label becomes the UDP source port, by which a bond picks its member. It changes with each
    // attempt, so that a retry can avoid a dead member.
    const auto label =
        static_cast<std::uint32_t>(bonded ? 1 + (first_label_ + spec.id) % 0x3fff : 0);
    return make_lane(rails_[route.rail], spec, label, theirs.back().gids);
  }

  std::vector<int> event_fds(unsigned worker) const override {
    std::vector<int> fds;
    for (const Device* device : devices_) {
      fds.push_back(device->channel(worker)->fd);
      if (worker == 0) fds.push_back(device->context()->async_fd);
    }
    return fds;
  }

  void take_events(unsigned worker, int fd, BackendNews& news) override {
    for (Device* device : devices_) {
      if (device->channel(worker)->fd == fd)
        take_completion_events(*device, device->channel(worker), news);
      if (device->context()->async_fd == fd) take_async_events(*device, rails_, news);
    }
  }

  std::uint64_t undestroyed() const override {
    std::uint64_t count = 0;
    for (const Device* device : devices_) count += device->destroy_queue()->undestroyed();
    return count;
  }

 private:
  std::vector<RailDescription> descriptions() const {
    const detail::MutexLock lock(mutex_);
    return descriptions_;
  }

  const BackendContext& context_;
  std::deque<Rail> rails_;

  std::vector<std::string> names_;
  std::vector<RailInfo> infos_;
  mutable detail::Mutex mutex_;
  /// What peers were last sent. It serves only for pairing: each lane queries its port again.
  mutable std::vector<RailDescription> descriptions_ RAILIO_GUARDED_BY(mutex_);
  const std::uint64_t first_label_ = context_.random() >> 1U;
  std::vector<Device*> devices_;
};

}  // namespace

BackendFactory backend_factory(std::function<Result<std::shared_ptr<Verbs>>()> load_verbs) {
  const auto create =
      [load = load_verbs](const BackendContext& context) -> Result<std::unique_ptr<Backend>> {
    const auto verbs = load();
    if (!verbs && !context.options.nics->empty())
      return fail(ErrorCode::invalid_argument, "option nics: {}", verbs.error().message);
    RAILIO_TRY(verbs);
    RAILIO_TRY_GET(ports, discover_ports(*verbs, context));
    if ((*verbs)->is_fork_initialized() == IBV_FORK_DISABLED)
      context.log(LogLevel::warning, fork_error().message);
    return std::make_unique<RdmaBackend>(std::move(ports), **verbs, context);
  };
  return {"rdma", create,
          [load = std::move(load_verbs)](const BackendContext& context, const auto& gpu) {
            return examine(load(), context, gpu);
          }};
}

}  // namespace railio::rdma
