#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <set>

#include "engine/channel/channel_table.h"
#include "engine/core/control_link.h"
#include "engine/core/notification_numbers.h"
#include "engine/core/switchboard.h"
#include "engine/mapped/exporter.h"
#include "engine/mapped/importer.h"
#include "railio/backend.h"

namespace railio::detail {

struct BackendSlot;

/// A peer that has connected to this engine, and the passive ends of its lanes. Guarded by the
/// engine's lock.
class Client final : public Observer, public std::enable_shared_from_this<Client> {
 public:
  Client(Core& core, ConnectionId connection, control::Introduction introduction,
         std::uint64_t conversation);

  /// That of its first connection.
  std::uint64_t id() const { return id_; }
  const control::Introduction& introduction() const { return introduction_; }
  /// As its Begin numbered it.
  std::uint64_t conversation() const { return conversation_; }

  void opened(ConnectionId /*id*/, control::Party /*party*/) override {}
  void received(ConnectionId id, control::Message message) override;
  void failed(ConnectionId id, control::Fault fault) override;
  /// A new connection takes over from the control connection.
  void resume(ConnectionId connection, const control::Resume& request);
  void send(const control::Message& message);

  /// `side` is the lane's own connection, or 0 if the request came on the control connection.
  void open_lane(const control::OpenLane& request, ConnectionId side);
  Status deliver(const control::Notify& notify);

  /// For regions whose keys it has from an earlier conversation. Gives those that have closed.
  std::vector<std::uint64_t> hold_again(const std::vector<std::uint64_t>& regions);
  /// Tells it that a region has closed, if it was ever given the keys. Says whether it was.
  bool recall(std::uint64_t region);
  bool holds(std::uint64_t region) const { return !ended() && held_.contains(region); }
  void forget_keys(std::uint64_t region) { held_.erase(region); }
  /// For one that has not let go in time: closes the lanes on which its NIC could still reach our
  /// memory, and then calls `fenced`. Lanes that it opens later come after our word of the cause.
  void fence(std::string_view cause, std::function<void()> fenced);
  /// It had to be fenced, and has said nothing since, so it is not worth another wait.
  bool is_silent() const { return silent_; }

  /// Hangs up and closes its lanes and channels. With an `error`, the application hears of the
  /// loss.
  void end(std::optional<Error> error);
  /// The same, for one that has begun a new conversation, and so is not lost.
  void supersede();
  ControlLink& link() { return link_; }
  std::size_t lane_count() const { return lanes_.size(); }
  bool connected() const { return connected_; }
  bool ended() const { return !connected_ && lanes_.empty() && channels_.empty(); }
  ChannelTable& channels() { return channels_; }
  Importer& importer() const { return *importer_; }

 private:
  struct Opening;
  struct InboundLane {
    std::uint64_t id = 0;
    unsigned worker = 0;
    Path path = Path::packed;
    bool running = false;
    bool closing = false;
    std::optional<Error> reason{};
    std::weak_ptr<Opening> opening{};
  };
  struct Fence {
    std::set<control::LaneName> open;
    std::function<void()> fenced;
  };

  void on(const control::FindRegions& request);
  void on(const control::RegionReleased& released);
  void on(const control::OpenLane& request) { open_lane(request, 0); }
  void on(const control::CloseLane& request);
  void on(const control::Notify& notify);
  void on(const control::Inquire& inquiry);
  void on(const control::ClaimLease& claim);
  void on(const control::LeaseReleased& released);
  void on(const control::FailLease& failure);
  void on(const control::RenewLeases& renewal);
  void on(const control::RunAtomic& request);
  void on(const control::MapRegions& request) { importer_->on(request); }
  void on(const control::Shares& answer) { importer_->on(answer); }
  void on(const control::Unmap& recall) { importer_->on(recall); }
  void on(const control::AskShares& ask) { exporter_->on(ask); }
  void on(const control::Unmapped& answer) { exporter_->on(answer); }
  void on(const control::Goodbye& goodbye);
  template <class Other>
  void on(const Other& message);

  Result<const BackendSlot*> check(const control::OpenLane& request, ConnectionId side) const;
  void start_lane(Opening& opening);
  void close_lane(InboundLane& lane, std::optional<Error> reason);
  void lane_closed(control::LaneName name, const std::optional<Error>& failure);

  Core& core_;
  const std::uint64_t id_;
  const control::Introduction introduction_;
  const std::uint64_t conversation_;
  bool connected_ = true;
  bool silent_ = false;
  bool superseded_ = false;
  ControlLink link_;
  /// While the link has no connection.
  Timers::Id grace_timer_;
  ConnectionId newest_connection_ = 0;
  DuplicateFilter notes_;
  ChannelTable channels_;
  const std::shared_ptr<Importer> importer_;
  const std::shared_ptr<Exporter> exporter_;
  std::list<Fence> fences_;
  /// The regions whose keys it has.
  std::set<std::uint64_t> held_;
  std::map<control::LaneName, InboundLane> lanes_;
};

}  // namespace railio::detail
