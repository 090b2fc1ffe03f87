// Opening channels to a peer, and accepting them at a listener.
#include "engine/api/handles.h"
#include "engine/base/text.h"

namespace railio {

using detail::fail;
using detail::Handles;

namespace {

constexpr std::size_t default_ring_bytes = 1 << 20;

Result<detail::Geometry> geometry_from(const ChannelOptions& options) {
  const std::size_t half = std::clamp(options.max_message.value_or(0), default_ring_bytes / 2,
                                      limits::most_ring_bytes / 2);
  const std::size_t ring_bytes = options.ring_bytes.value_or(2 * half);
  const detail::Geometry geometry{ring_bytes, options.max_message.value_or(ring_bytes / 2)};
  return geometry.check().map([&] { return geometry; });
}

/// For a channel that is open.
Channel channel_for(const std::shared_ptr<detail::ChannelHandle>& handle) {
  if (!handle->use->core->is_defunct()) handle->use->state->inbox().set_owner(handle->use);
  return Handles::make<Channel>(handle);
}

Result<detail::ChannelPtr> open_channel(detail::Core& core, detail::OutboundPeer& peer,
                                        std::string_view name, const ChannelOptions& options) {
  RAILIO_TRY(core.check_not_defunct());
  RAILIO_TRY(detail::check_name("a listener's name", name));
  RAILIO_TRY_GET(geometry, geometry_from(options));
  const Seconds timeout = options.timeout.value_or(*core.options.connect_timeout);
  if (!(timeout.count() >= 0))
    return fail(ErrorCode::invalid_argument, "the timeout is {} s; it must be 0 or more",
                timeout.count());
  return core.attempt([&]() -> Result<detail::ChannelPtr> {
    if (peer.draining()) return fail(*peer.draining());
    if (peer.ended()) return fail(*peer.ended());
    return peer.channels->open(*peer.router, std::string(name), geometry, timeout);
  });
}

}  // namespace

Result<Channel> Peer::channel(std::string_view name, const ChannelOptions& options) const {
  return channel_async(name, options).wait();
}

Pending<Channel> Peer::channel_async(std::string_view name, const ChannelOptions& options) const {
  const auto channel = open_channel(*core_, *state_, name, options);
  if (!channel) return detail::refused<Channel>(core_, channel.error());
  const auto handle = std::make_shared<detail::ChannelHandle>(core_, *channel);
  return Handles::watch<Pending<Channel>>(core_, {*channel, &(*channel)->opening},
                                          [handle] { return channel_for(handle); });
}

Result<Listener> IOEngine::listen(std::string_view name, const ListenerOptions& options) const {
  const detail::CorePtr& core = handle_->core;
  const auto listener = core->attempt([&] { return core->channels->listen(name, options); });
  RAILIO_TRY(listener);
  return Handles::make<Listener>(detail::take_hold<detail::ListenerHandle>(core, *listener));
}

detail::ListenerHandle::~ListenerHandle() {
  core->without_throwing([this] {
    core->enter([this] {
      core->channels->close(*state, {ErrorCode::closed, "the listener's handle was dropped"});
    });
  });
}

const std::string& Listener::name() const { return handle_->state->name; }

Result<Channel> Listener::accept(Seconds timeout) const {
  const detail::CorePtr& core = handle_->core;
  detail::ListenerState& listener = *handle_->state;
  RAILIO_TRY(core->check_not_defunct());
  const detail::TimePoint deadline = detail::later(core->now(), timeout);
  const auto is_ready = [&] { return !listener.waiting.empty() || listener.closed; };
  // Of several callers, those that find the channel taken go on waiting.
  while (core->wait(listener.acceptors, is_ready, deadline)) {
    RAILIO_TRY_GET(channel, core->locked([&] { return listener.accept(); }));
    if (channel) return channel_for(std::make_shared<detail::ChannelHandle>(core, channel));
  }
  RAILIO_TRY(core->check_not_defunct());
  return fail(ErrorCode::timeout, "no channel came to '{}' in {} s", listener.name,
              timeout.count());
}

int Listener::fileno() const {
  return handle_->core->query([this] { return handle_->state->fd(); }, -1);
}

void Listener::close() const {
  const Error why = detail::make_error(ErrorCode::closed, "listener '{}' is closed", name());
  handle_->core->enter([&] { handle_->core->channels->close(*handle_->state, why); });
}

}  // namespace railio
