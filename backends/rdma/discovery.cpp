#include "backends/rdma/discovery.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "backends/rdma/diagnosis.h"
#include "backends/rdma/queue_pair.h"
#include "engine/base/text.h"

namespace railio::rdma {
namespace {

using detail::joined;

class Discovery {
 public:
  Discovery(std::shared_ptr<Verbs> verbs, const BackendContext& backend)
      : verbs_(std::move(verbs)), backend_(backend) {
    int count = 0;
    list_ = verbs_->get_device_list(&count);
    if (list_ != nullptr) listed_.assign(list_, list_ + count);
    std::ranges::sort(listed_, [](auto* a, auto* b) { return strverscmp(a->name, b->name) < 0; });
  }
  Discovery(const Discovery&) = delete;
  Discovery& operator=(const Discovery&) = delete;
  ~Discovery() {
    if (list_ != nullptr) verbs_->free_device_list(list_);
  }

  std::vector<std::string> names() const {
    std::vector<std::string> names;
    names.reserve(listed_.size());
    for (const ibv_device* device : listed_) names.emplace_back(device->name);
    return names;
  }

  /// Adds the ports of "device" or "device:port". It is an error if none of them can serve.
  Status add(std::string_view name, std::vector<Port>& ports) {
    const std::size_t colon = name.find(':');
    const auto device = open(name.substr(0, colon));
    RAILIO_TRY(device);
    Status status = fail(ErrorCode::invalid_argument, "it has no such port");
    for (std::uint8_t i = 0; i < (*device)->attributes().phys_port_cnt; ++i) {
      const auto number = static_cast<std::uint8_t>(i + 1);
      if (colon != std::string_view::npos && name.substr(colon + 1) != std::to_string(number))
        continue;
      auto port = Port::open(*device, number, backend_.options).and_then([&](Port opened) {
        return prove(opened).map([&] { return std::move(opened); });
      });
      if (!port && !status) status = fail(port.error());
      if (!port) continue;
      status = {};
      if (std::ranges::count(ports, port->name, &Port::name) == 0)
        ports.push_back(std::move(*port));
    }
    return status;
  }

 private:
  Result<std::shared_ptr<Device>> open(std::string_view name) {
    const auto listed = std::ranges::find_if(listed_, [&](auto* d) { return d->name == name; });
    if (listed == listed_.end()) {
      return fail(ErrorCode::invalid_argument, "there is no such device; this node has {}",
                  listed_.empty() ? "none" : joined(names()));
    }
    const auto known = opened_.find(*listed);
    if (known != opened_.end()) return known->second;
    return opened_[*listed] = Device::open(verbs_, **listed, backend_);
  }

  /// No attribute says whether a device has RC, or whether this process may use it.
  Status prove(const Port& port) const {
    RAILIO_TRY(QueuePair::create(port, backend_, {.send_depth = 2, .receive_depth = 1}));
    return {};
  }

  std::shared_ptr<Verbs> verbs_;
  const BackendContext& backend_;
  ibv_device** list_ = nullptr;
  std::vector<ibv_device*> listed_;
  std::map<const ibv_device*, Result<std::shared_ptr<Device>>> opened_;
};

}  // namespace

Result<std::vector<Port>> discover_ports(const std::shared_ptr<Verbs>& verbs,
                                         const BackendContext& backend) {
  Discovery discovery(verbs, backend);
  std::vector<Port> ports;
  for (const std::string& name : *backend.options.nics) {
    if (const Status added = discovery.add(name, ports); !added) {
      return fail(ErrorCode::invalid_argument, "option nics: {}: {}", name, added.error().message);
    }
  }
  if (!ports.empty()) return ports;

  std::vector<std::string> skipped;
  for (const std::string& name : discovery.names()) {
    const Status added = discovery.add(name, ports);
    if (added) continue;
    skipped.push_back(fmt::format("{}: {}", name, added.error().message));
    backend.log(LogLevel::info, "skipping " + skipped.back());
  }
  if (!ports.empty()) return ports;
  if (skipped.empty()) {
    const std::vector<std::string> hidden = verbs->kernel_devices();
    if (hidden.empty()) return fail(ErrorCode::not_found, "this node has no RDMA device");
    return fail(
        ErrorCode::device,
        "the kernel has {}, but libibverbs finds none; check that its provider is installed "
        "and that /dev/infiniband is there",
        joined(hidden));
  }
  return fail(ErrorCode::device, "no RDMA device can serve ({})", joined(skipped, "; "));
}

}  // namespace railio::rdma
