#pragma once

#include "engine/channel/channel_link.h"
#include "engine/channel/mailboxes.h"
#include "engine/routing/router.h"

namespace railio::detail {

class LaneSelector;
class Channels;
class ChannelTable;
struct ListenerState;

/// One end of a channel, from the request for it until both ends have let go. Its outcome is that
/// end: by then its lane is destroyed, and an error says that not all it sent may have arrived.
class ChannelState final : public Outcome, public std::enable_shared_from_this<ChannelState> {
 public:
  ChannelState(ChannelTable& table, std::uint64_t id, std::string name, Geometry geometry);
  ~ChannelState();

  // The dialler calls the first of these, and the listener the second.
  void dial(Router& router, Seconds timeout);
  void answer(std::shared_ptr<ListenerState> listener, Seconds timeout);

  // Fixed once `opening` has ended well, and then safe without the lock.
  std::uint64_t id() const { return id_; }
  const std::string& name() const { return name_; }
  const std::string& peer_name() const { return peer_name_; }
  std::uint64_t peer_id() const { return peer_id_; }
  const std::string& label() const { return label_; }
  Geometry geometry() const { return geometry_; }
  /// Its messages move with no help from a worker.
  bool is_shared() const { return static_cast<bool>(wake_peer_); }
  Outbox& outbox() { return *outbox_; }
  Inbox& inbox() { return *inbox_; }
  /// Does what a mailbox call has left to do. The caller holds no lock.
  void follow_up(const PostUnlockActions& after) {
    if (after.wake_other_end || after.wake_callers || after.fault != nullptr) run_actions(after);
  }

  bool is_open() const { return inbox_.has_value(); }
  bool has_ended() const { return ended_.has_value(); }
  /// The transport of the latest link that ran.
  const Transport& transport() const { return *transport_; }

  void close_send();
  /// Closes both directions. Local callers get `why`.
  void close(const Error& why);
  /// The same, and what they have sent has the option `linger` to arrive.
  void close_in_time(const Error& why);
  /// Ends it at once, and tells the peer.
  void abort(const Error& why);
  /// The peer's lanes have changed.
  void select_lane();
  void rails_changed();

  void on(const control::ChannelOpened& answer);
  void on(const control::OpenLink& request, ConnectionId connection = 0);
  /// LinkOpened and RingToken go to the link of their generation.
  void on(const auto& message) {
    if (ChannelLink* link = link_of(message.generation)) link->on(message);
  }
  void on(const control::LinkClosed& closed);
  void on(const control::EndChannel& end);
  void on(const control::ChannelClosed& closed);

  // For its link and its selector.
  void send(const control::Message& message);
  ChannelLink* link() const { return link_.get(); }
  ChannelLink& make_link(ChannelLink::Spec spec);
  Result<RingPair> own_rings();
  unsigned stall_factor() const { return stall_factor_; }
  /// `wake_peer` is given if the rings are shared.
  void link_started(const RingPair& rings, std::function<void()> wake_peer);
  void link_closed();
  void counts_moved();

  Outcome opening;
  /// Threads that wait for a message or for credit.
  WaitQueue callers;

 private:
  struct LinkRequest {
    ChannelLink::Spec spec;
    Bytes address;
    std::unique_ptr<StreamLane> connection;
  };

  [[gnu::noinline]] void run_actions(const PostUnlockActions& after);
  Result<ChannelLink::Spec> check(const control::OpenLink& request, ConnectionId connection) const;
  ChannelLink* link_of(std::uint32_t generation) const;
  void open_requested_link();
  void await_link(const ChannelLink& last);
  std::uint64_t arrived() const { return is_open() ? rings_.inbound.counts->committed.get() : 0; }
  void end_if_drained();
  /// The bytes of the outbound ring that the peer is not known to have.
  std::uint64_t undelivered_bytes() const;
  void end_cleanly(std::uint64_t peer_arrived);
  /// `why` is for callers, and `failure` becomes its outcome.
  void end(const Error& why, std::optional<Error> failure);
  void finalize();

  Runtime& runtime_;
  Channels& channels_;
  /// The table outlives this channel's outcome.
  ChannelTable& table_;
  const std::uint64_t id_;
  const std::string name_;
  const std::string peer_name_;
  const std::uint64_t peer_id_;
  const std::string label_;
  Geometry geometry_;

  RingPair rings_;
  std::function<void()> wake_peer_;
  std::optional<Outbox> outbox_;
  std::optional<Inbox> inbox_;

  /// At the dialler, until it ends.
  std::unique_ptr<LaneSelector> selector_;
  /// At the listener, until it is open.
  std::shared_ptr<ListenerState> listener_;
  std::optional<LinkRequest> requested_link_;
  std::uint32_t newest_generation_ = 0;
  std::shared_ptr<ChannelLink> link_;
  const Transport* transport_ = nullptr;
  unsigned stall_factor_ = 1;
  TimePoint link_started_{};
  TimePoint failing_since_ = never;
  /// For the set-up, and then for an outage.
  TimerId timer_;
  TimerId close_timer_;

  bool sending_ended_ = false;
  bool closed_ = false;
  /// The outbound position that the peer has reported as arrived.
  std::uint64_t delivered_ = 0;
  std::optional<control::EndChannel> peers_end_;
  std::optional<Error> ended_;
  std::optional<Error> failure_;
};

using ChannelPtr = std::shared_ptr<ChannelState>;

}  // namespace railio::detail
