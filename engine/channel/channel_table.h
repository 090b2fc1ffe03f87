#pragma once

#include <functional>
#include <map>
#include <memory>

#include "engine/channel/channel_state.h"

namespace railio::detail {

/// The channels of one conversation, at either end of it. Guarded by the engine's lock.
class ChannelTable {
 public:
  ChannelTable(Core& core, const control::Introduction& peer,
               std::function<void(const control::Message&)> send_message)
      : send(std::move(send_message)), core_(core), peer_(peer) {}

  const control::Introduction& peer() const { return peer_; }
  bool empty() const { return channels_.empty(); }

  /// At the dialler.
  Result<ChannelPtr> open(PeerState& peer, std::string name, Geometry geometry, Seconds timeout);
  /// At the listener. A lane's own connection is `side`.
  void on(const control::OpenChannel& request);
  void on(const control::OpenLink& request, ConnectionId side = 0);
  /// News of a channel that has ended is dropped.
  template <control::AboutChannel Message>
  void on(const Message& message) {
    if (const ChannelPtr channel = find(message.channel)) channel->on(message);
  }

  void steer_all();
  void close_all(const Error& why);
  void abort_all(const Error& why);
  void forget(std::uint64_t id);

  const std::function<void(const control::Message&)> send;

 private:
  ChannelPtr find(std::uint64_t id) const;
  Status admit(const control::OpenChannel& request);
  Status check_room() const;
  ChannelState& add(std::uint64_t id, std::string name, Geometry geometry);

  Core& core_;
  const control::Introduction& peer_;
  std::map<std::uint64_t, ChannelPtr> channels_;
  std::uint64_t last_id_ = 0;
};

}  // namespace railio::detail
