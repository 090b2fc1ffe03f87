#pragma once

#include "engine/channel/channels.h"

namespace railio::detail {

/// The channels of one conversation, at either end of it.
class ChannelTable {
 public:
  ChannelTable(const LaneContext& lane_context, Channels& all, PeerContext& owner)
      : context(lane_context), channels(all), peer(owner) {}

  bool empty() const { return open_.empty(); }

  /// At the dialler.
  Result<ChannelPtr> open(Router& router, std::string name, Geometry geometry, Seconds timeout);
  /// At the listener. A lane's own connection is `connection`.
  void on(const control::OpenChannel& request);
  void on(const control::OpenLink& request, ConnectionId connection = 0);
  /// A message about a channel that has ended is dropped.
  template <control::AboutChannel Message>
  void on(const Message& message) {
    if (const ChannelPtr channel = find(message.channel)) channel->on(message);
  }

  void select_lanes();
  void rails_changed();
  void close_all(const Error& why);
  void abort_all(const Error& why);
  void forget(std::uint64_t id);

  const LaneContext& context;
  Channels& channels;
  PeerContext& peer;

 private:
  ChannelPtr find(std::uint64_t id) const;
  Status admit(const control::OpenChannel& request);
  Status check_room() const;
  ChannelState& add(std::uint64_t id, std::string name, Geometry geometry);

  std::map<std::uint64_t, ChannelPtr> open_;
  std::uint64_t last_id_ = 0;
};

}  // namespace railio::detail
