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
    if (!detail::is_wildcard(*options.host)) return;
    // Before the links are read, so that no change is missed.
    watch_ = detail::watch_network();
    read_links();
  }

  Path path() const override { return Path::packed; }
  std::vector<RailInfo> rails() const override {
    const detail::MutexLock lock(mutex_);
    return rails_;
  }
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
    if (detail::take_network_changes(fd, links().interfaces))
      std::ranges::move(read_links(), std::back_inserter(news.rails));
  }

 private:
  Links links() const {
    const detail::MutexLock lock(mutex_);
    return links_;
  }

  static RailInfo info_of(const std::string& interface) {
    const std::string device = "/sys/class/net/" + interface + "/device";
    return {interface, detail::pci_above(device), detail::read_interface_speed(interface), 0,
            static_cast<int>(detail::read_number(device + "/numa_node"))};
  }

  /// One thread at a time calls this.
  std::vector<BackendNews::RailChange> read_links() {
    Links fresh = links();
    const std::size_t known = fresh.interfaces.size();
    auto changes = fresh.update(detail::listening_interfaces(options_), detail::read_routes());
    std::vector<RailInfo> added;
    for (const detail::Interface& each : std::span(fresh.interfaces).subspan(known))
      added.push_back(info_of(each.name));
    const detail::MutexLock lock(mutex_);
    links_ = std::move(fresh);
    rails_.insert(rails_.end(), added.begin(), added.end());
    return changes;
  }

  const Options& options_;
  detail::UniqueFd watch_;
  mutable detail::Mutex mutex_;
  std::vector<RailInfo> rails_ RAILIO_GUARDED_BY(mutex_) = {
      {.name = "tcp", .follows_control = true}};
  Links links_ RAILIO_GUARDED_BY(mutex_);
};

}  // namespace

BackendFactory backend_factory() {
  return {"tcp", [](const BackendContext& context) -> Result<std::unique_ptr<Backend>> {
            return std::make_unique<TcpBackend>(context.options);
          }};
}

}  // namespace railio::tcp
