#pragma once

#include <map>

#include "backends/rdma/description.h"
#include "backends/rdma/discovery.h"
#include "backends/rdma/rail.h"

namespace railio::rdma {

/// The backend's rails, by their ids, and the events of their devices. A rail whose device has gone
/// keeps its id and its name. Safe from any thread.
class RailList {
 public:
  struct Entry {
    RailInfo info;
    RailDescription description;
    /// Null once its device has gone.
    std::shared_ptr<Rail> rail;
  };

  static Result<std::unique_ptr<RailList>> create(const BackendContext& backend);

  /// The engine hears of these two as a RailChange, unless it is still starting.
  Status add(UsablePort usable, bool is_starting);
  /// The device closes once its lanes have.
  void remove(Device& device);

  Entry at(std::size_t id) const;
  std::vector<RailInfo> infos() const;
  /// What peers were last sent. It serves only for pairing: each lane queries its port again.
  std::vector<RailDescription> descriptions() const;
  /// Queries the ports' addresses, which may block.
  void refresh_descriptions();
  /// Null for those that have gone. Dropping these may close a device, which blocks.
  std::vector<std::shared_ptr<Rail>> rails() const;
  std::uint64_t undestroyed() const;

  /// It stands for all the worker's descriptors, which come and go.
  int event_fd(unsigned worker) const { return pollers_[worker].get(); }
  void take_events(unsigned worker, BackendNews& news);

 private:
  explicit RailList(const BackendContext& backend) : backend_(backend) {}

  /// A token is twice the id of one of the device's rails, plus 1 for its asynchronous events.
  Status watch(const Device& device, std::uint32_t rail);
  void forget(const Device& device);
  void take_device_events(unsigned worker, std::uint32_t token, BackendNews& news);
  void report(BackendNews::RailChange change) RAILIO_REQUIRES(mutex_);

  const BackendContext& backend_;
  std::vector<detail::UniqueFd> pollers_;
  /// Wakes the first worker for `changes_`.
  detail::UniqueFd changed_;
  mutable detail::Mutex mutex_;
  std::vector<Entry> entries_ RAILIO_GUARDED_BY(mutex_);
  std::vector<BackendNews::RailChange> changes_ RAILIO_GUARDED_BY(mutex_);
};

}  // namespace railio::rdma
