#pragma once

#include "engine/transport/lane_end.h"

namespace railio::detail {

/// The passive ends of one peer's lanes.
class InboundLanes {
 public:
  using MakeHost = std::function<std::unique_ptr<TargetHost>(Rail&)>;

  InboundLanes(const LaneContext& context, PeerContext& peer, MakeHost make_host)
      : context_(context), peer_(peer), make_host_(std::move(make_host)) {}

  /// `connection` is the lane's own, or 0 if the request came on the control link.
  void on(const control::OpenLane& request, ConnectionId connection = 0);
  void on(const control::CloseLane& request);
  /// Closes the lanes on which the peer's NIC could still reach our memory, and then calls
  /// `fenced`. Lanes that it opens later come after our message about the cause.
  void fence(std::string_view cause, Task fenced);
  void close_all();

  std::size_t size() const { return lanes_.size(); }
  /// Calls `visit` with the transport and the rail of each.
  void for_each(const std::function<void(const Transport&, RailId)>& visit) const {
    for (const auto& [name, lane] : lanes_) visit(*lane.transport, lane.rail);
  }

 private:
  struct Entry {
    const Transport* transport = nullptr;
    RailId rail = 0;
    std::shared_ptr<LaneEnd> end;
    bool closing = false;
    std::optional<Error> reason{};
  };

  struct Fence {
    std::set<control::LaneName> open;
    Task fenced;
  };

  Result<const Transport*> check(const control::OpenLane& request, ConnectionId connection) const;
  void start(control::LaneName name, Route route);
  static void close(Entry& lane, std::optional<Error> reason);
  void closed(control::LaneName name, const std::optional<Error>& failure);

  const LaneContext& context_;
  PeerContext& peer_;
  const MakeHost make_host_;
  std::map<control::LaneName, Entry> lanes_;
  std::list<Fence> fences_;
};

}  // namespace railio::detail
