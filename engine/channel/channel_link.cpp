#include "engine/channel/channel_link.h"

#include "engine/channel/channel_state.h"
#include "engine/core/core.h"
#include "engine/core/peer_state.h"
#include "engine/core/wire.h"
#include "engine/lanes/lane_header.h"
#include "engine/plan/request_builder.h"

namespace railio::detail {

ChannelLink::ChannelLink(Core& core, std::shared_ptr<ChannelState> channel, Plan plan, bool dials)
    : core_(core),
      channel_(std::move(channel)),
      plan_(plan),
      dials_(dials),
      backend_(core.backends[plan.backend]),
      spec_(core.place_lane(backend_, plan.route, dials)),
      id_(spec_.id),
      worker_(spec_.worker) {}

Status ChannelLink::prepare() {
  if (plan_.shared) {
    spec_.shared_bytes = RingPair::bytes_for(channel_->geometry());
    return {};
  }
  auto rings = channel_->own_rings();
  RAILIO_TRY(rings);
  rings_ = std::move(*rings);
  const std::size_t capacity = rings_.geometry.capacity();
  if (backend_.path == Path::direct) {
    spec_.rings = {{rings_.outbound.bytes, capacity}, {rings_.inbound.bytes, capacity}};
  }
  return {};
}

Status ChannelLink::make_lane() {
  return backend_.open_lane(std::move(spec_)).map([this](auto lane) { lane_ = std::move(lane); });
}

void ChannelLink::run(std::function<Status()> work, void (ChannelLink::*then)()) {
  on_helper_ = true;
  const auto status = std::make_shared<Status>();
  core_.offload([status, work = std::move(work)] { *status = work(); },
                [self = shared_from_this(), status, then] {
                  self->on_helper_ = false;
                  if (self->closing_) return self->destroy_lane();
                  if (!*status) return self->close(status->error());
                  ((*self).*then)();
                },
                Executor::Kind::connecting);
}

void ChannelLink::dial(PeerState& peer) {
  if (const Status prepared = prepare(); !prepared) return close(prepared.error());
  spec_.peer_description = peer.introduction().backends[*peer.offer_of(backend_.name)].description;
  if (backend_.needs_connection) {
    side_ = peer.dial_again(shared_from_this());
  } else {
    run([this] { return make_lane(); }, &ChannelLink::request);
  }
}

void ChannelLink::opened(ConnectionId /*id*/, control::Party /*party*/) { request(); }

void ChannelLink::request() {
  const control::OpenLink message{channel_->id(),
                                  plan_.generation,
                                  backend_.name,
                                  plan_.route.rail,
                                  plan_.route.peer_rail,
                                  plan_.shared,
                                  lane_ ? lane_->address() : Bytes()};
  awaits_answer_ = true;
  if (side_ == 0) return channel_->send(message);
  core_.switchboard.send(side_, message);
}

void ChannelLink::received(ConnectionId id, control::Message message) {
  if (const auto* answer = std::get_if<control::LinkOpened>(&message)) return on(*answer, id);
  close(Error{ErrorCode::device, "the peer refused the connection"});
}

// Whether the peer is lost is for the control link to say.
void ChannelLink::failed(ConnectionId /*id*/, control::Fault fault) {
  close(Error{ErrorCode::device, std::move(fault.text)});
}

void ChannelLink::on(const control::LinkOpened& answer, ConnectionId side) {
  if (closing_ || side != side_ || !std::exchange(awaits_answer_, false)) return;
  if (side == 0) {
    return run([this, address = answer.address] { return connect_lane(*lane_, address); },
               &ChannelLink::connected);
  }
  spec_.connection = as_lane(core_.switchboard.detach(std::exchange(side_, 0)));
  if (!spec_.connection) return close(Error{ErrorCode::device, "the peer spoke out of turn"});
  run([this] { return make_lane(); }, &ChannelLink::connected);
}

void ChannelLink::answer(Bytes address, std::unique_ptr<StreamLane> connection) {
  spec_.connection = std::move(connection);
  if (const Status prepared = prepare(); !prepared) return close(prepared.error());
  run(
      [this, address = std::move(address)]() -> Status {
        RAILIO_TRY(make_lane());
        return backend_.needs_connection ? Status() : connect_lane(*lane_, address);
      },
      &ChannelLink::connected);
}

void ChannelLink::connected() {
  if (backend_.path == Path::direct) {
    const Status fit = check_for_rings(static_cast<DirectLane&>(*lane_));
    if (!fit) return close(fit.error());
  }
  if (plan_.shared) {
    rings_ =
        RingPair::over(static_cast<SharedLane&>(*lane_).memory(), channel_->geometry(), dials_);
  }
  is_connected_ = true;
  if (!dials_) {
    if (!backend_.needs_connection) {
      channel_->send(control::LinkOpened{channel_->id(), plan_.generation, lane_->address()});
    }
    send_token();
  }
  start_if_ready();
}

void ChannelLink::send_token() {
  RailKeys keys;
  if (backend_.path == Path::direct) keys = static_cast<DirectLane&>(*lane_).ring_keys()->inbound;
  channel_->send(control::RingToken{channel_->id(), plan_.generation, rings_.geometry.ring_bytes,
                                    rings_.geometry.max_message, to_table(keys),
                                    rings_.inbound.counts->committed.get()});
}

void ChannelLink::on(const control::RingToken& token) {
  if (closing_ || peers_token_) return;
  peers_token_ = token;
  start_if_ready();
}

Result<Relay> ChannelLink::accept(const control::RingToken& token) const {
  if (Geometry{token.ring_bytes, token.max_message} != rings_.geometry) {
    return protocol_error("its ring is not of the agreed geometry");
  }
  if (backend_.path == Path::direct && !covers(to_keys(token.keys), rings_.geometry.capacity())) {
    return protocol_error("its keys do not cover its ring");
  }
  return Relay::resume(rings_, token.arrived);
}

void ChannelLink::start_if_ready() {
  if (!is_connected_ || !peers_token_) return;
  Result<Relay> relay = accept(*peers_token_);
  if (!relay) {
    report_.breach = true;
    return close(relay.error());
  }
  // Last, so that the listener's end runs only if this one does.
  if (dials_) send_token();
  auto bell = plan_.shared ? static_cast<SharedLane&>(*lane_).bell() : nullptr;
  has_run_ = true;
  core_.workers[worker_]->adopt({id_, &backend_, plan_.route.rail}, make_carrier(std::move(*relay)),
                                [self = shared_from_this()](std::optional<Error> failure) {
                                  if (!std::exchange(self->closing_, true) || self->report_.breach)
                                    self->failure_ = std::move(failure);
                                  self->channel_->link_closed();
                                });
  channel_->link_started(rings_, std::move(bell));
}

std::unique_ptr<Carrier> ChannelLink::make_carrier(Relay relay) {
  CarrierSetting setting{backend_.pace_limits(core_.options, channel_->patience_factor()),
                         backend_.counters[plan_.route.rail], report_,
                         [channel = channel_.get()] { channel->counts_moved(); }};
  if (plan_.shared) {
    return make_shared_carrier(lane_as<SharedLane>(std::move(lane_)), std::move(setting));
  }
  if (backend_.path == Path::packed) {
    return make_stream_carrier(lane_as<StreamLane>(std::move(lane_)), std::move(relay),
                               std::move(setting));
  }
  return make_direct_carrier(lane_as<DirectLane>(std::move(lane_)), std::move(relay),
                             to_keys(peers_token_->keys), std::move(setting));
}

void ChannelLink::wake() {
  if (is_running()) core_.workers[worker_]->wake(id_);
}

void ChannelLink::on(const control::LinkClosed& closed) {
  closed_by_peer_ = true;
  const std::optional<Error> reason = error_of(closed.verdict);
  close(reason ? std::optional(about("the peer", *reason)) : std::nullopt);
}

void ChannelLink::close(std::optional<Error> failure) {
  if (std::exchange(closing_, true)) return;
  failure_ = std::move(failure);
  if (side_ != 0) core_.switchboard.close(std::exchange(side_, 0));
  if (has_run_) return core_.workers[worker_]->retire(id_);
  if (!on_helper_) destroy_lane();
}

void ChannelLink::destroy_lane() {
  core_.offload(
      [this] {
        lane_.reset();
        spec_.connection.reset();
      },
      [self = shared_from_this()] { self->channel_->link_closed(); }, Executor::Kind::fencing);
}

}  // namespace railio::detail
