#include "engine/channel/channel_table.h"

#include "engine/channel/channels.h"
#include "engine/core/core.h"
#include "engine/core/wire.h"

namespace railio::detail {

ChannelPtr ChannelTable::find(std::uint64_t id) const {
  const auto found = channels_.find(id);
  return found == channels_.end() ? nullptr : found->second;
}

Status ChannelTable::check_room() const {
  RAILIO_TRY(core_.check_open());
  if (channels_.size() < limits::channels_per_peer) return {};
  return fail(ErrorCode::exhausted, "one engine opens at most {} channels to another; close some",
              limits::channels_per_peer);
}

ChannelState& ChannelTable::add(std::uint64_t id, std::string name, Geometry geometry) {
  ++core_.counters.channels;
  last_id_ = id;
  return *(channels_[id] =
               std::make_shared<ChannelState>(core_, *this, id, std::move(name), geometry));
}

void ChannelTable::forget(std::uint64_t id) { core_.counters.channels -= channels_.erase(id); }

Result<ChannelPtr> ChannelTable::open(PeerState& peer, std::string name, Geometry geometry,
                                      Seconds timeout) {
  RAILIO_TRY(check_room());
  ChannelState& channel = add(last_id_ + 1, std::move(name), geometry);
  channel.dial(peer, timeout);
  return channel.shared_from_this();
}

void ChannelTable::on(const control::OpenChannel& request) {
  // Numbers are never used twice, and a refusal would be taken for the end of the first.
  if (request.channel <= last_id_) return;
  if (const Status admitted = admit(request); !admitted) {
    send(control::ChannelClosed{request.channel, to_verdict(admitted.error()), 0});
  }
}

Status ChannelTable::admit(const control::OpenChannel& request) {
  RAILIO_TRY(check_room());
  Geometry geometry{request.ring_bytes, request.max_message};
  RAILIO_TRY(geometry.check());
  const auto listener = core_.channels->find_room(request.name);
  RAILIO_TRY(listener);
  const ListenerOptions& most = (*listener)->options;
  geometry.ring_bytes = std::min<std::uint64_t>(geometry.ring_bytes, most.ring_bytes);
  geometry.max_message =
      std::min<std::uint64_t>({geometry.max_message, most.max_message, geometry.ring_bytes / 2});
  add(request.channel, request.name, geometry)
      .answer(*listener, Seconds(static_cast<double>(request.microseconds) / 1e6));
  return {};
}

void ChannelTable::on(const control::OpenLink& request, ConnectionId side) {
  const ChannelPtr channel = find(request.channel);
  channel ? channel->on(request, side) : core_.switchboard.close(side);
}

// No channel leaves the table from within these calls.
void ChannelTable::steer_all() {
  for (const auto& [id, channel] : channels_) channel->steer();
}

void ChannelTable::close_all(const Error& why) {
  for (const auto& [id, channel] : channels_) channel->close_in_time(why);
}

void ChannelTable::abort_all(const Error& why) {
  for (const auto& [id, channel] : channels_) channel->abort(why);
}

}  // namespace railio::detail
