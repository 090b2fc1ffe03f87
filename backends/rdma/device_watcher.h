#pragma once

#include "backends/rdma/rail_list.h"

namespace railio::rdma {

/// Keeps a RailList up with the node: it adds ports that have become usable, and lets go of devices
/// that have gone. Some drivers tell of neither, and cannot finish removing a device that is open,
/// so it polls. It runs on one helper thread at a time.
class DeviceWatcher {
 public:
  /// `device_files` were read before `unready` was found.
  DeviceWatcher(std::shared_ptr<Verbs> verbs, const BackendContext& backend, RailList& rails,
                DeviceFiles device_files, std::vector<Port> unready)
      : verbs_(std::move(verbs)),
        backend_(backend),
        rails_(rails),
        device_files_(std::move(device_files)),
        unready_(std::move(unready)) {
    look_later();
  }

 private:
  void look_later();
  void look();
  std::set<std::shared_ptr<Device>> open_devices() const;
  /// False if the port may yet become usable.
  bool settle(const Port& port);

  const std::shared_ptr<Verbs> verbs_;
  const BackendContext& backend_;
  RailList& rails_;
  DeviceFiles device_files_;
  /// Ports of open devices that are not rails yet.
  std::vector<Port> unready_;
  /// Listing devices costs far more than listing their files, so it follows only a change.
  unsigned listings_left_ = 0;
};

}  // namespace railio::rdma
