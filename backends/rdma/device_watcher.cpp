#include "backends/rdma/device_watcher.h"

#include <algorithm>

#include "engine/base/errors.h"

namespace railio::rdma {
namespace {

constexpr Seconds look_interval{0.5};
/// A new device's file gets its permissions a little later.
constexpr unsigned listings_after_a_change = 10;

}  // namespace

void DeviceWatcher::look_later() {
  backend_.defer(look_interval, [this] {
    look();
    look_later();
  });
}

std::set<std::shared_ptr<Device>> DeviceWatcher::open_devices() const {
  std::set<std::shared_ptr<Device>> devices;
  for (const Port& port : unready_) devices.insert(port.device);
  for (const std::shared_ptr<Rail>& rail : rails_.rails()) {
    if (rail) devices.insert(rail->port().device);
  }
  return devices;
}

void DeviceWatcher::look() {
  const DeviceFiles before = device_files_;
  if (DeviceFiles now = verbs_->device_files()) device_files_ = std::move(now);
  if (device_files_ != before) listings_left_ = listings_after_a_change;
  const auto lists = [](const DeviceFiles& files, const Device& device) {
    return files && files->contains(device.file());
  };
  std::set<std::string> open;
  for (const std::shared_ptr<Device>& device : open_devices()) {
    if (!device->is_marked_removed() &&
        (lists(device_files_, *device) || !lists(before, *device))) {
      open.insert(device->name());
      continue;
    }
    rails_.remove(*device);
    std::erase_if(unready_, [&](const Port& port) { return port.device == device; });
    listings_left_ = listings_after_a_change;
  }
  if (listings_left_ > 0) {
    --listings_left_;
    for (const FoundPort& found :
         find_ports(verbs_, backend_, &open).value_or(std::vector<FoundPort>())) {
      if (found.port) unready_.push_back(*found.port);
    }
  }
  std::erase_if(unready_, [this](const Port& port) { return settle(port); });
}

bool DeviceWatcher::settle(const Port& port) {
  auto usable = prepare_port(port);
  if (!usable) {
    // Nobody reads the events of a device that has no rail.
    if (port.device->is_removed()) port.device->mark_removed();
    return !may_become_usable(usable.error());
  }
  if (const Status added = rails_.add(std::move(*usable), false); !added)
    backend_.log(LogLevel::warning, detail::about(port.name, added.error()).message);
  return true;
}

}  // namespace railio::rdma
