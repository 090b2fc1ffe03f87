#include "engine/channel/channel_table.h"

#include "engine/transport/wire.h"

namespace railio::detail {

ChannelPtr ChannelTable::find(std::uint64_t id) const {
  const auto found = open_.find(id);
  return found == open_.end() ? nullptr : found->second;
}

Status ChannelTable::check_room() const {
  RAILIO_TRY(context.runtime.check_open());
  if (open_.size() < limits::channels_per_peer) return {};
  return fail(ErrorCode::exhausted, "one engine opens at most {} channels to another; close some",
              limits::channels_per_peer);
}

ChannelState& ChannelTable::add(std::uint64_t id, std::string name, Geometry geometry) {
  ++context.runtime.counters->channels;
  context.runtime.resources.add();
  last_id_ = id;
  return *(open_[id] = std::make_shared<ChannelState>(*this, id, std::move(name), geometry));
}

void ChannelTable::forget(std::uint64_t id) {
  open_.erase(id);
  --context.runtime.counters->channels;
  context.runtime.resources.done();
  peer.check_progress();
}

Result<ChannelPtr> ChannelTable::open(Router& router, std::string name, Geometry geometry,
                                      Seconds timeout) {
  RAILIO_TRY(check_room());
  ChannelState& channel = add(last_id_ + 1, std::move(name), geometry);
  channel.dial(router, timeout);
  return channel.shared_from_this();
}

void ChannelTable::on(const control::OpenChannel& request) {
  // Numbers are never used twice, and a refusal would be taken for the end of the first.
  if (request.channel <= last_id_) return;
  if (const Status admitted = admit(request); !admitted)
    peer.send(control::ChannelClosed{request.channel, to_wire(admitted.error()), 0});
}

Status ChannelTable::admit(const control::OpenChannel& request) {
  RAILIO_TRY(check_room());
  Geometry geometry{request.ring_bytes, request.max_message};
  RAILIO_TRY(geometry.check());
  RAILIO_TRY_GET(listener, channels.find_room(request.name));
  const ListenerOptions& most = listener->options;
  geometry.ring_bytes = std::min<std::uint64_t>(geometry.ring_bytes, most.ring_bytes);
  geometry.max_message =
      std::min<std::uint64_t>({geometry.max_message, most.max_message, geometry.ring_bytes / 2});
  add(request.channel, request.name, geometry)
      .answer(listener, Seconds(static_cast<double>(request.microseconds) / 1e6));
  return {};
}

void ChannelTable::on(const control::OpenLink& request, ConnectionId connection) {
  const ChannelPtr channel = find(request.channel);
  channel ? channel->on(request, connection) : context.control.close(connection);
}

// No channel leaves the table from within these calls.
void ChannelTable::select_lanes() {
  for (const auto& [id, channel] : open_) channel->select_lane();
}

void ChannelTable::rails_changed() {
  for (const auto& [id, channel] : open_) channel->rails_changed();
}

void ChannelTable::close_all(const Error& why) {
  for (const auto& [id, channel] : open_) channel->close_in_time(why);
}

void ChannelTable::abort_all(const Error& why) {
  for (const auto& [id, channel] : open_) channel->abort(why);
}

}  // namespace railio::detail
