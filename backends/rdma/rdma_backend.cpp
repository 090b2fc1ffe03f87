#include "backends/rdma/rdma_backend.h"

#include <algorithm>
#include <bit>
#include <deque>
#include <map>

#include "backends/rdma/diagnosis.h"
#include "backends/rdma/discovery.h"
#include "backends/rdma/memory.h"
#include "backends/rdma/rdma_lane.h"
#include "engine/base/text.h"

namespace railio::rdma {
namespace {

constexpr std::size_t most_rails = 255;
constexpr int events_in_a_round = 64;

struct RdmaRegistration final : Registration {
  /// Ports of one device share its MRs.
  std::map<const Device*, DeviceMemory> devices;
};

class RdmaBackend final : public Backend {
 public:
  RdmaBackend(std::vector<Port> ports, const BackendContext& context) : context_(context) {
    ports.resize(std::min(ports.size(), most_rails));
    for (Port& port : ports) {
      if (std::ranges::count(devices_, port.device.get()) == 0)
        devices_.push_back(port.device.get());
      rails_.emplace_back(std::move(port), context);
    }
  }

  Path path() const override { return Path::direct; }

  std::vector<std::string> rails() const override {
    std::vector<std::string> names;
    names.reserve(rails_.size());
    for (const Rail& rail : rails_) names.push_back(rail.port().name);
    return names;
  }

  /// The count of rails, and then a byte for each: 1 for RoCE, 0 for InfiniBand.
  Bytes describe() const override {
    Bytes bytes{static_cast<std::byte>(rails_.size())};
    for (const Rail& rail : rails_) bytes.push_back(layer_of(rail));
    return bytes;
  }

  Result<std::vector<Route>> routes(const RouteQuery& query) const override {
    if (query.peer.empty() || query.peer.size() <= static_cast<std::size_t>(query.peer.front())) {
      return fail(ErrorCode::unsupported, "the peer's list of rails is malformed");
    }
    const std::vector<Route> pairs =
        pair_rails(query.peer.subspan(1, static_cast<std::size_t>(query.peer.front())));
    if (pairs.empty()) {
      return fail(ErrorCode::unsupported,
                  "one side has only InfiniBand ports and the other only RoCE");
    }
    const std::uint64_t limit = *context_.options.nics_per_session;
    const std::size_t used = limit == 0 ? pairs.size() : std::min<std::size_t>(limit, pairs.size());
    // NICs alternate in the list, so transfers that rotate through it do too.
    std::vector<Route> routes;
    for (std::uint32_t qp = 0; qp < *context_.options.qps_per_nic; ++qp) {
      for (std::size_t i = 0; i < used; ++i) {
        routes.emplace_back(pairs[(query.session * used + i) % pairs.size()]).index = qp;
      }
    }
    return routes;
  }

  Result<std::unique_ptr<Registration>> register_memory(const Memory& memory) override {
    auto registration = std::make_unique<RdmaRegistration>();
    std::vector<std::string> unable;
    for (Rail& rail : rails_) {
      const Status added = add_rail(*registration, rail, memory);
      if (added) continue;
      const Error error = detail::about(rail.port().name, added.error());
      if (error.code != ErrorCode::unsupported) return fail(error);
      // A management NIC may not reach the GPU, and must not cost it the others.
      unable.push_back(error.message);
      registration->local.emplace_back();
      registration->remote.emplace_back();
    }
    if (unable.size() == rails_.size()) return fail(ErrorCode::unsupported, "{}", unable.front());
    if (!unable.empty() && !warned_of_rails_.exchange(true)) {
      context_.log(LogLevel::warning, "GPU memory will not use " + detail::joined(unable, "; "));
    }
    return registration;
  }

  Result<std::unique_ptr<Lane>> open_lane(LaneSpec spec) override {
    return make_lane(rails_[spec.route.rail], context_, spec);
  }

  std::vector<int> event_fds(unsigned worker) const override {
    std::vector<int> fds;
    fds.reserve(devices_.size());
    for (const Device* device : devices_) fds.push_back(device->channel(worker)->fd);
    return fds;
  }

  void take_events(unsigned worker, int fd, std::vector<std::uint64_t>& lanes) override {
    for (const Device* device : devices_) {
      ibv_comp_channel* channel = device->channel(worker);
      ibv_cq* cq = nullptr;
      void* tag = nullptr;
      for (int i = 0; channel->fd == fd && i < events_in_a_round; ++i) {
        if (device->verbs().get_cq_event(channel, &cq, &tag) != 0) break;
        // At once, since destroying the queue waits for this.
        device->verbs().ack_cq_events(cq, 1);
        lanes.push_back(std::bit_cast<std::uint64_t>(tag));
      }
    }
  }

 private:
  static std::byte layer_of(const Rail& rail) {
    return static_cast<std::byte>(rail.port().is_roce());
  }

  /// Each rail takes the peer's first free rail of the same link layer.
  std::vector<Route> pair_rails(ByteView peer_layers) const {
    std::vector<Route> pairs;
    for (std::uint32_t ours = 0; ours < rails_.size(); ++ours) {
      for (std::uint32_t theirs = 0; theirs < peer_layers.size(); ++theirs) {
        if (peer_layers[theirs] != layer_of(rails_[ours]) ||
            std::ranges::count(pairs, theirs, &Route::peer_rail) > 0) {
          continue;
        }
        pairs.push_back({ours, theirs, 0});
        break;
      }
    }
    return pairs;
  }

  Status add_rail(RdmaRegistration& registration, Rail& rail, const Memory& memory) const {
    const Device& device = *rail.port().device;
    if (!registration.devices.contains(&device)) {
      auto made = register_on(device, memory, context_.options, *context_.options.relaxed_ordering);
      RAILIO_TRY(made);
      registration.devices.emplace(&device, std::move(*made));
    }
    if (memory.gpu) RAILIO_TRY(rail.prepare_flush(*memory.gpu));
    registration.local.push_back(registration.devices[&device].local);
    registration.remote.push_back(registration.devices[&device].remote);
    return {};
  }

  const BackendContext& context_;
  std::deque<Rail> rails_;
  std::vector<const Device*> devices_;
  std::atomic<bool> warned_of_rails_ = false;
};

}  // namespace

BackendFactory backend_factory(std::function<Result<std::shared_ptr<Verbs>>()> load_verbs) {
  const auto create = [load = std::move(load_verbs)](
                          const BackendContext& context) -> Result<std::unique_ptr<Backend>> {
    const auto verbs = load();
    if (!verbs && !context.options.nics->empty()) {
      return fail(ErrorCode::invalid_argument, "option nics: {}", verbs.error().message);
    }
    RAILIO_TRY(verbs);
    auto ports = discover_ports(*verbs, context);
    RAILIO_TRY(ports);
    return std::make_unique<RdmaBackend>(std::move(*ports), context);
  };
  return {"rdma", create};
}

}  // namespace railio::rdma
