#include "engine/channel/channels.h"

#include "engine/base/text.h"

namespace railio::detail {
namespace {

void reject(ChannelState& channel) {
  const Error why{ErrorCode::closed, "the listener was closed before it accepted the channel"};
  channel.abort(why);
  channel.close(why);
}

}  // namespace

Result<ListenerPtr> Channels::listen(std::string_view name, const ListenerOptions& options) {
  RAILIO_TRY(runtime_.check_open());
  RAILIO_TRY(check_name("a listener's name", name));
  RAILIO_TRY((
      Geometry{options.ring_bytes, std::min(options.max_message, options.ring_bytes / 2)}.check()));
  if (options.backlog == 0) return fail(ErrorCode::invalid_argument, "the backlog is 0");
  if (listeners_.contains(name))
    return fail(ErrorCode::invalid_argument, "there is a listener '{}' already", name);
  if (listeners_.size() >= limits::listeners)
    return fail(ErrorCode::exhausted, "an engine has at most {} listeners", limits::listeners);
  return listeners_[std::string(name)] =
             std::make_shared<ListenerState>(ListenerState{std::string(name), options});
}

Result<ListenerPtr> Channels::find_room(std::string_view name) const {
  const auto found = listeners_.find(name);
  if (found == listeners_.end())
    return fail(ErrorCode::not_found, "there is no listener of that name");
  const ListenerState& listener = *found->second;
  if (listener.opening + listener.waiting.size() >= listener.options.backlog) {
    return fail(ErrorCode::exhausted, "the listener's backlog of {} is full; it has to accept some",
                listener.options.backlog);
  }
  return found->second;
}

void Channels::opened(const ChannelPtr& channel, const ListenerPtr& listener) {
  unclosed_.insert(channel);
  channel->outbox().hold(held_.contains(channel->peer_id()));
  if (!listener) return;
  --listener->opening;
  if (listener->closed) return reject(*channel);
  listener->waiting.push_back(channel);
  listener->flag.set(true);
  listener->acceptors.notify();
}

Result<ChannelPtr> ListenerState::accept() {
  if (closed) return fail(*closed);
  if (waiting.empty()) return nullptr;
  ChannelPtr channel = std::move(waiting.front());
  waiting.pop_front();
  flag.set(!waiting.empty());
  return channel;
}

int ListenerState::fd() {
  const int fd = flag.open();
  flag.set(!waiting.empty());
  return fd;
}

void Channels::close(ListenerState& listener, const Error& why) {
  if (listener.closed) return;
  listener.closed = why;
  listener.flag.close();
  listener.acceptors.notify();
  for (const ChannelPtr& channel : std::exchange(listener.waiting, {})) reject(*channel);
  listeners_.erase(std::string(listener.name));
}

void Channels::hold(std::uint64_t peer, bool held) {
  if (held ? !held_.insert(peer).second : held_.erase(peer) == 0) return;
  for (const ChannelPtr& channel : unclosed_) {
    if (channel->peer_id() != peer) continue;
    channel->outbox().hold(held);
    channel->callers.notify();
  }
}

void Channels::fail_all(const Error& why) {
  for (const auto& [name, listener] : listeners_) {
    listener->closed = why;
    listener->flag.close();
  }
  for (const ChannelPtr& channel : unclosed_) {
    channel->outbox().stop(why);
    channel->inbox().fail(why);
  }
}

void Channels::close_all(const Error& why) {
  while (!listeners_.empty()) close(*ListenerPtr(listeners_.begin()->second), why);
  // Those that have ended may be in no table, and still have descriptors.
  for (const ChannelPtr& channel : std::set(unclosed_)) {
    if (channel->has_ended()) channel->close(why);
  }
}

}  // namespace railio::detail
