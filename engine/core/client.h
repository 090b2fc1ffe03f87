#pragma once

#include <map>
#include <memory>
#include <set>

#include "engine/core/notification_manager.h"
#include "engine/core/switchboard.h"
#include "railio/backend.h"

namespace railio::detail {

struct BackendSlot;

/// A peer that has connected to this engine, and the passive ends of its lanes. Guarded by the
/// engine's lock.
class Client : public std::enable_shared_from_this<Client> {
 public:
  Client(Core& core, ConnectionId connection, control::Introduction introduction)
      : core_(core), connection_(connection), introduction_(std::move(introduction)) {}

  const control::Introduction& introduction() const { return introduction_; }

  /// A message on its control connection.
  void receive(const control::Message& message);
  /// `side` is the lane's own connection, or 0 if the request came on the control connection.
  void open_lane(const control::OpenLane& request, ConnectionId side);
  Status deliver(std::uint64_t number, ByteView payload, std::optional<Error> error);

  /// Tells it that a region has closed, if it was ever given the keys. Says whether it was.
  bool recall(std::uint64_t region);
  bool holds(std::uint64_t region) const { return !ended() && held_.contains(region); }
  /// For one that does not answer a recall: closes the lanes on which it could use the keys.
  void fence(std::uint64_t region);

  /// Hangs up and closes its lanes. With an `error`, the application hears of the loss.
  void end(std::optional<Error> error);
  bool connected() const { return connected_; }
  bool ended() const { return !connected_ && lanes_.empty(); }

 private:
  struct InboundLane {
    std::uint64_t id = 0;
    unsigned worker = 0;
    Path path = Path::packed;
    bool running = false;
    bool closing = false;
    std::optional<Error> reason{};
  };
  struct Opening;

  void on(const control::FindRegions& request);
  void on(const control::RegionReleased& released);
  void on(const control::OpenLane& request) { open_lane(request, 0); }
  void on(const control::CloseLane& request);
  void on(const control::Notify& notify);
  void on(const control::Goodbye& goodbye);
  template <class Other>
  void on(const Other& unexpected);

  Result<const BackendSlot*> check(const control::OpenLane& request, ConnectionId side) const;
  void start_lane(Opening& opening);
  void close_lane(InboundLane& lane, std::optional<Error> reason);
  void lane_closed(control::LaneName name, const std::optional<Error>& failure);
  void send(const control::Message& message);

  Core& core_;
  const ConnectionId connection_;
  const control::Introduction introduction_;
  bool connected_ = true;
  SeenNumbers seen_;
  /// The regions whose keys it has.
  std::set<std::uint64_t> held_;
  std::map<control::LaneName, InboundLane> lanes_;
};

}  // namespace railio::detail
