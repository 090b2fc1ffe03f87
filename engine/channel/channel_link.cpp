#include "engine/channel/channel_link.h"

#include "engine/base/rail_keys.h"
#include "engine/channel/channel_state.h"
#include "engine/transport/wire.h"

namespace railio::detail {

bool ChannelLink::prepare() {
  end_ = std::make_shared<LaneEnd>(
      context_, *spec_.transport, spec_.route, dials_, [this] { connected(); },
      std::bind_front(&ChannelLink::closed, shared_from_this()));
  if (spec_.shared) {
    end_->spec().shared_bytes = RingPair::bytes_for(channel_->geometry());
    return true;
  }
  auto rings = channel_->own_rings();
  if (!rings) return close(rings.error()), false;
  rings_ = std::move(*rings);
  const std::size_t capacity = rings_.geometry.capacity();
  if (spec_.transport->is_one_sided)
    end_->spec().rings = {{rings_.outbound.bytes, capacity}, {rings_.inbound.bytes, capacity}};
  return true;
}

void ChannelLink::dial(PeerContext& peer) {
  if (!prepare()) return;
  end_->dial(peer, [this](Bytes address) {
    return control::OpenLink{channel_->id(),    spec_.generation,      spec_.transport->name,
                             spec_.route.rail,  spec_.route.peer_rail, spec_.shared,
                             std::move(address)};
  });
}

void ChannelLink::accept(Bytes address, std::unique_ptr<StreamLane> connection) {
  if (prepare()) end_->accept(std::move(address), std::move(connection));
}

void ChannelLink::connected() {
  const AnyLane& lane = end_->lane();
  if (const Status fit = lane.direct ? check_for_rings(*lane.direct) : Status(); !fit)
    return close(fit.error());
  if (lane.shared) rings_ = RingPair::over(lane.shared->memory(), channel_->geometry(), dials_);
  is_connected_ = true;
  if (!dials_) {
    if (!spec_.transport->needs_connection)
      channel_->send(control::LinkOpened{channel_->id(), spec_.generation, lane.get()->address()});
    send_token();
  }
  start_if_ready();
}

void ChannelLink::send_token() {
  const auto& direct = end_->lane().direct;
  channel_->send(control::RingToken{
      channel_->id(), spec_.generation, rings_.geometry.ring_bytes, rings_.geometry.max_message,
      direct ? direct->ring_keys()->inbound : RailKeys(), rings_.inbound.counts->committed.get()});
}

void ChannelLink::on(const control::RingToken& token) {
  if (closing_ || peers_token_) return;
  peers_token_ = token;
  start_if_ready();
}

Result<Relay> ChannelLink::check(const control::RingToken& token) const {
  if (Geometry{token.ring_bytes, token.max_message} != rings_.geometry) {
    return protocol_error("its ring is not of the agreed geometry: ring_bytes {}, max_message {}",
                          token.ring_bytes, token.max_message);
  }
  if (end_->lane().direct && !covers(token.keys, rings_.geometry.capacity()))
    return protocol_error("RingToken.keys do not cover its ring of {} bytes", token.ring_bytes);
  return Relay::resume(rings_, token.arrived);
}

void ChannelLink::start_if_ready() {
  if (!is_connected_ || !peers_token_) return;
  Result<Relay> relay = check(*peers_token_);
  report_.protocol_error = !relay;
  if (!relay) return close(relay.error());
  // Last, so that the listener's end runs only if this one does.
  if (dials_) send_token();
  auto wake_peer = spec_.shared ? end_->lane().shared->bell() : nullptr;
  end_->run(make_driver(std::move(*relay)));
  channel_->link_started(rings_, std::move(wake_peer));
}

std::unique_ptr<ChannelDriver> ChannelLink::make_driver(Relay relay) {
  ChannelDriverSetting setting{
      spec_.transport->rate_limits(context_.runtime.options, channel_->stall_factor()),
      rail().counters, report_, [this] { channel_->counts_moved(); }};
  auto& [direct, stream, ring, shared] = end_->lane();
  if (shared) return std::make_unique<SharedChannelDriver>(std::move(shared), std::move(setting));
  if (stream) return make_stream_driver(std::move(stream), std::move(relay), std::move(setting));
  return make_direct_driver(std::move(direct), std::move(relay), peers_token_->keys,
                            std::move(setting));
}

void ChannelLink::on(const control::LinkClosed& closed) {
  closed_by_peer_ = true;
  const std::optional<Error> reason = error_of(closed.status);
  close(reason ? std::optional(about("the peer", *reason)) : std::nullopt);
}

void ChannelLink::close(std::optional<Error> failure) {
  if (std::exchange(closing_, true)) return;
  failure_ = std::move(failure);
  end_->close();
}

void ChannelLink::closed(std::optional<Error> failure) {
  // The selector takes this code for a fault that may pass.
  if (failure && end_->has_connection_failed()) failure->code = ErrorCode::device;
  if (!std::exchange(closing_, true) || (report_.protocol_error && failure))
    failure_ = std::move(failure);
  channel_->link_closed();
}

}  // namespace railio::detail
