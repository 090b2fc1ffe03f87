#include "control/plane.h"

#include <algorithm>

namespace railio::control {
namespace {

constexpr ConnectionId listener_token = 0;
/// What one connection, or the listener, may do in a step before the others have their turn.
constexpr int turn = 32;
/// A dialler that leaves this much of our answers unread is not listened to until it catches up.
constexpr std::size_t pause_backlog = 1 << 20;
constexpr Duration accept_retry = std::chrono::milliseconds(20);

}  // namespace

Expected<std::unique_ptr<Plane>> Plane::create(std::shared_ptr<Network> network, Random random,
                                               const Address& address, Identity identity) {
  auto poller = Poller::create();
  if (!poller) return tl::unexpected(poller.error());
  auto listener = network->listen(address);
  if (!listener) return tl::unexpected(listener.error());
  if (const int fd = (*listener)->fd(); fd >= 0) {
    const auto watched = poller->watch(fd, Poller::Interest::read_edges, listener_token);
    if (!watched) return tl::unexpected(watched.error());
  }
  return std::unique_ptr<Plane>(new Plane(std::move(network), std::move(random),
                                          std::move(identity), std::move(*poller),
                                          std::move(*listener)));
}

Plane::Plane(std::shared_ptr<Network> network, Random random, Identity identity, Poller poller,
             std::unique_ptr<Listener> listener)
    : network_(std::move(network)),
      random_(std::move(random)),
      identity_(std::move(identity)),
      poller_(std::move(poller)),
      listener_(std::move(listener)),
      address_(listener_->reachable_at()) {}

void Plane::stop_listening() {
  if (listener_ && listener_->fd() >= 0) poller_.forget(listener_->fd());
  listener_.reset();
  accept_due_ = TimePoint::max();
  while (!strangers_.empty()) close(strangers_.begin()->first);
}

void Plane::dial(ConnectionId id, Dial dial) {
  connections_[id].dial = std::move(dial);
  ready_.insert(id);
}

FramedStream* Plane::open_stream(ConnectionId id) {
  const auto found = connections_.find(id);
  if (found == connections_.end()) return nullptr;
  Connection& connection = found->second;
  return connection.stream && !connection.handshake ? &*connection.stream : nullptr;
}

bool Plane::send(ConnectionId id, const Message& message) {
  FramedStream* stream = open_stream(id);
  return stream != nullptr && stream->send(message);
}

void Plane::send_framed(ConnectionId id, ByteView framed) {
  if (FramedStream* stream = open_stream(id)) stream->send_framed(framed);
}

std::uint64_t Plane::signs_of_life(ConnectionId id) {
  const FramedStream* stream = open_stream(id);
  return stream != nullptr ? stream->signs_of_life() : 0;
}

void Plane::close(ConnectionId id) { detach(id); }

std::unique_ptr<Stream> Plane::detach(ConnectionId id) {
  auto node = connections_.extract(id);
  if (node.empty()) return nullptr;
  Connection& connection = node.mapped();
  unwatch(id, connection);
  strangers_.erase(id);
  ready_.erase(id);
  return connection.stream ? connection.stream->release() : nullptr;
}

std::optional<Address> Plane::dialled(ConnectionId id) const {
  const auto found = connections_.find(id);
  if (found == connections_.end()) return std::nullopt;
  const Connection& connection = found->second;
  if (!connection.dial || connection.next_address == 0) return std::nullopt;
  return connection.dial->addresses[connection.next_address - 1];
}

bool Plane::step(TimePoint now, Observer& observer) {
  std::vector<ConnectionId> due(polled_.begin(), polled_.end());
  poller_.collect(due);
  if (std::erase(due, listener_token) > 0 || now >= accept_due_ ||
      (listener_ && listener_->fd() < 0)) {
    accept(now, observer);
  }
  due.insert(due.end(), ready_.begin(), ready_.end());
  ready_.clear();
  bool worked = false;
  for (const ConnectionId id : due) worked |= serve(id, observer);
  while (!strangers_.empty() && strangers_.begin()->second <= now) {
    fail(strangers_.begin()->first, {Reason::timed_out, "it did not prove the key in time"},
         observer);
  }
  return worked;
}

TimePoint Plane::next_due() const {
  if (!ready_.empty()) return TimePoint::min();
  return strangers_.empty() ? accept_due_ : std::min(accept_due_, strangers_.begin()->second);
}

bool Plane::needs_polling() const { return !polled_.empty() || (listener_ && listener_->fd() < 0); }

void Plane::accept(TimePoint now, Observer& observer) {
  accept_due_ = TimePoint::max();
  for (int i = 0; listener_; ++i) {
    if (i == turn) {
      accept_due_ = now;
      return;
    }
    auto stream = listener_->accept();
    // The listener gives edges only, so after an error nothing else would bring us back.
    if (!stream) accept_due_ = now + accept_retry;
    if (!stream || !*stream) return;
    if (strangers_.size() == max_strangers) {
      fail(strangers_.begin()->first, {Reason::exhausted, "too many connections are waiting"},
           observer);
    }
    const ConnectionId id = reserve();
    Connection& connection = connections_[id];
    connection.handshake = Handshake::listener(identity_.key, identity_.introduction, id, random_);
    strangers_[id] = now + identity_.patience;
    if (auto attached = attach(id, connection, std::move(*stream)); !attached) {
      fail(id, attached.error(), observer);
    }
  }
}

Expected<void> Plane::attach(ConnectionId id, Connection& connection,
                             std::unique_ptr<Stream> stream) {
  const int fd = stream->fd();
  connection.stream.emplace(std::move(stream));
  ready_.insert(id);
  if (fd >= 0) return poller_.watch(fd, Poller::Interest::read_and_write_edges, id);
  polled_.insert(id);
  return {};
}

Expected<void> Plane::dial_next(ConnectionId id, Connection& connection) {
  const Dial& dial = *connection.dial;
  if (connection.next_address == dial.addresses.size()) {
    return fault(Reason::unreachable, "the host has no address");
  }
  auto stream = network_->dial(dial.addresses[connection.next_address++]);
  if (!stream) return tl::unexpected(stream.error());
  connection.handshake =
      Handshake::dialler(dial.key, identity_.introduction, dial.incarnation, dial.joins, random_);
  if (auto attached = attach(id, connection, std::move(*stream)); !attached) return attached;
  std::ignore = connection.stream->send(connection.handshake->hello());
  return {};
}

bool Plane::serve(ConnectionId id, Observer& observer) {
  for (int served = 0; served < turn; ++served) {
    // Looked up each time, because the observer may have closed it.
    const auto found = connections_.find(id);
    if (found == connections_.end()) return served > 0;
    Connection& connection = found->second;
    Expected<void> outcome;
    if (!connection.stream) {
      outcome = dial_next(id, connection);
    } else {
      FramedStream& stream = *connection.stream;
      stream.flush();
      if (!connection.dial && stream.backlog() > pause_backlog) return served > 0;
      auto message = stream.receive(connection.handshake ? FramedStream::handshake_message_bytes
                                                         : FramedStream::message_bytes);
      if (message && !*message) return served > 0;
      outcome = message ? deliver(id, connection, std::move(**message), observer)
                        : tl::unexpected(message.error());
    }
    if (!outcome) fail(id, outcome.error(), observer);
  }
  ready_.insert(id);
  return true;
}

Expected<void> Plane::deliver(ConnectionId id, Connection& connection, Message message,
                              Observer& observer) {
  if (!connection.handshake) {
    observer.received(id, std::move(message));
    return {};
  }
  const auto answer = connection.handshake->receive(message);
  if (!answer) return tl::unexpected(answer.error());
  if (const auto& party = connection.handshake->party(); party && !connection.dial) {
    if (auto admitted = observer.admit(*party); !admitted) return admitted;
  }
  if (*answer && !connection.stream->send(**answer)) {
    return fault(Reason::exhausted, "the handshake does not fit in a message");
  }
  if (auto party = std::move(connection.handshake->party())) {
    connection.handshake.reset();
    strangers_.erase(id);
    observer.opened(id, std::move(*party));
  }
  return {};
}

void Plane::fail(ConnectionId id, Fault fault, Observer& observer) {
  Connection& connection = connections_.at(id);
  const bool opening = connection.handshake || !connection.stream;
  if (opening && connection.dial &&
      (fault.reason == Reason::unreachable || fault.reason >= Reason::refused) &&
      connection.next_address < connection.dial->addresses.size()) {
    unwatch(id, connection);
    connection.stream.reset();
    ready_.insert(id);
    return;
  }
  if (opening && !connection.dial && connection.stream && fault.reason <= Reason::exhausted) {
    std::ignore =
        connection.stream->send(Refusal{static_cast<std::uint8_t>(fault.reason), fault.text});
  }
  close(id);
  observer.failed(id, std::move(fault));
}

void Plane::unwatch(ConnectionId id, Connection& connection) {
  if (polled_.erase(id) == 0 && connection.stream) poller_.forget(connection.stream->fd());
}

}  // namespace railio::control
