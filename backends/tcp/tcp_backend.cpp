#include "backends/tcp/tcp_backend.h"

#include <netinet/in.h>

#include <algorithm>

#include "backends/tcp/links.h"
#include "engine/base/errors.h"
#include "engine/base/mutex.h"
#include "engine/base/network_class.h"
#include "engine/base/sysfs.h"

namespace railio::tcp {
namespace {

/// A lane is a further connection to the peer's one port, which the engine has opened and
/// authenticated. It carries the packed path.
class TcpBackend final : public Backend {
 public:
  explicit TcpBackend(const Options& options) : options_(options) {
    const std::vector<detail::Interface> found = detail::listening_interfaces(options);
    if (found.empty()) return;
    for (const detail::Interface& interface : found) {
      const std::string device = "/sys/class/net/" + interface.name + "/device";
      rails_.push_back({interface.name, detail::pci_above(device),
                        detail::read_interface_speed(interface.name), 0,
                        static_cast<int>(detail::read_number(device + "/numa_node"))});
      indices_.push_back(interface.index);
    }
    // Before the links are read, so that no change is missed.
    watch_ = detail::watch_network();
    links_ = read_links();
  }

  Path path() const override { return Path::packed; }
  std::vector<RailInfo> rails() const override { return rails_; }
  bool needs_connection() const override { return true; }

  Bytes describe() const override {
    const detail::MutexLock lock(mutex_);
    return links_.describe();
  }

  Result<std::vector<RailPair>> pairs(const PeerRails& peer) const override {
    const detail::MutexLock lock(mutex_);
    return links_.pairs(peer, static_cast<std::uint32_t>(*options_.tcp_connections));
  }

  Result<ConnectionEnds> connection_for(Route route, const PeerRails& peer) const override {
    const detail::MutexLock lock(mutex_);
    return links_.connection_for(route, peer);
  }

  Result<std::unique_ptr<Lane>> open_lane(LaneSpec spec) override {
    if (const auto given = detail::network_class(options_, spec.route.priority).traffic_class) {
      // A socket of either family may carry IPv4.
      const auto value = static_cast<int>(*given);
      setsockopt(spec.connection->fd(), IPPROTO_IP, IP_TOS, &value, sizeof value);
      setsockopt(spec.connection->fd(), IPPROTO_IPV6, IPV6_TCLASS, &value, sizeof value);
    }
    return std::move(spec.connection);
  }

  std::vector<int> event_fds(unsigned worker) const override {
    return worker == 0 && watch_ ? std::vector{watch_.get()} : std::vector<int>();
  }

  void take_events(unsigned /*worker*/, int fd, BackendNews& news) override {
    // An interface that is made anew has another number.
    if (!detail::take_network_changes(fd, indices_) && are_all_running()) return;
    Links fresh = read_links();
    const detail::MutexLock lock(mutex_);
    for (std::uint32_t i = 0; i < indices_.size(); ++i) {
      const detail::Interface& before = links_.interfaces[i];
      const detail::Interface& now = fresh.interfaces[i];
      indices_[i] = now.index;
      if (before.is_running && !now.is_running) {
        news.rails.push_back(
            {i + 1, detail::make_error(ErrorCode::device, "{} is down", now.name)});
      } else if (now.is_running && (!before.is_running || before.addresses != now.addresses)) {
        news.rails.push_back({i + 1, std::nullopt});
      }
    }
    if (links_.routes != fresh.routes) news.rails.push_back({0, std::nullopt, true});
    links_ = std::move(fresh);
  }

 private:
  bool are_all_running() const {
    const detail::MutexLock lock(mutex_);
    return std::ranges::all_of(links_.interfaces, &detail::Interface::is_running);
  }

  /// An interface that has gone, or has lost its addresses, keeps its place and counts as down.
  Links read_links() const {
    const std::vector<detail::Interface> present = detail::listening_interfaces(options_);
    Links links{{}, detail::read_routes()};
    for (std::size_t i = 0; i < indices_.size(); ++i) {
      const std::string& name = rails_[i + 1].name;
      const auto found = std::ranges::find(present, name, &detail::Interface::name);
      links.interfaces.push_back(found != present.end() ? *found
                                                        : detail::Interface{indices_[i], name});
    }
    std::erase_if(links.routes, [&](const detail::IpRoute& route) {
      return std::ranges::count(links.interfaces, route.interface, &detail::Interface::index) == 0;
    });
    return links;
  }

  const Options& options_;
  std::vector<RailInfo> rails_{{.name = "tcp", .follows_control = true}};
  /// The kernel's numbers for the interfaces, which the first worker alone uses after the start.
  std::vector<std::uint32_t> indices_;
  detail::UniqueFd watch_;
  mutable detail::Mutex mutex_;
  Links links_ RAILIO_GUARDED_BY(mutex_);
};

}  // namespace

BackendFactory backend_factory() {
  return {"tcp", [](const BackendContext& context) -> Result<std::unique_ptr<Backend>> {
            return std::make_unique<TcpBackend>(context.options);
          }};
}

}  // namespace railio::tcp
