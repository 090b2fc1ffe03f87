#include "control/plane.h"

#include <algorithm>

#include "engine/base/errors.h"
#include "railio/types.h"

namespace railio::control {
namespace {

constexpr ConnectionId listener_token = 0;
/// For fairness: the most messages from one connection, and the most accepts, in one step.
constexpr int batch_limit = 32;
/// Backpressure: an accepted connection is not read while its send backlog exceeds this.
constexpr std::size_t pause_backlog = 1 << 20;
/// As RFC 8305 advises.
constexpr Duration attempt_delay = std::chrono::milliseconds(250);
constexpr Duration accept_retry = std::chrono::milliseconds(20);

}  // namespace

Expected<std::unique_ptr<Plane>> Plane::create(std::shared_ptr<Network> network, Random random,
                                               const Address& address, Identity identity) {
  RAILIO_TRY_GET(poller, Poller::create());
  RAILIO_TRY_GET(listener, network->listen(address));
  if (const int fd = listener->fd(); fd >= 0)
    RAILIO_TRY(poller.watch(fd, Poller::Interest::read_edges, listener_token));
  return std::unique_ptr<Plane>(new Plane(std::move(network), std::move(random),
                                          std::move(identity), std::move(poller),
                                          std::move(listener)));
}

Plane::Plane(std::shared_ptr<Network> network, Random random, Identity identity, Poller poller,
             std::unique_ptr<Listener> listener)
    : network_(std::move(network)),
      random_(std::move(random)),
      identity_(std::move(identity)),
      poller_(std::move(poller)),
      listener_(std::move(listener)) {}

void Plane::stop_listening() {
  if (listener_ && listener_->fd() >= 0) poller_.forget(listener_->fd());
  listener_.reset();
  adopted_.clear();
  accept_due_ = TimePoint::max();
  while (!unauthenticated_.empty()) close(unauthenticated_.begin()->first);
}

void Plane::dial(ConnectionId id, Dial dial) {
  Connection& connection = connections_[id];
  connection.handshake =
      Handshake::dialler(dial.keys, identity_.introduction, dial.incarnation, dial.joins, random_);
  if (dial.over) {
    std::ignore = connection.stream.emplace(dial.over()).send(connection.handshake->hello());
    polled_.insert(id);
  }
  connection.dial = std::move(dial);
  ready_.insert(id);
}

void Plane::adopt(std::unique_ptr<Stream> stream) {
  if (!listener_) return;
  adopted_.push_back(std::move(stream));
  accept_due_ = TimePoint::min();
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

std::uint64_t Plane::activity_count(ConnectionId id) {
  const FramedStream* stream = open_stream(id);
  return stream != nullptr ? stream->activity_count() : 0;
}

std::string Plane::local_host(ConnectionId id) {
  const FramedStream* stream = open_stream(id);
  return stream != nullptr ? stream->local_host() : std::string();
}

std::unique_ptr<Stream> Plane::detach(ConnectionId id) {
  auto node = connections_.extract(id);
  if (node.empty()) return nullptr;
  Connection& connection = node.mapped();
  if (connection.stream) unwatch(*connection.stream);
  for (const Attempt& attempt : connection.attempts) unwatch(attempt.stream);
  polled_.erase(id);
  next_attempts_.erase(id);
  unauthenticated_.erase(id);
  ready_.erase(id);
  return connection.stream ? connection.stream->release() : nullptr;
}

std::optional<Address> Plane::dialled(ConnectionId id) const {
  const auto found = connections_.find(id);
  if (found == connections_.end()) return std::nullopt;
  const Connection& connection = found->second;
  if (!connection.dial || connection.dial->over || !connection.stream) return std::nullopt;
  return connection.dial->addresses[connection.reached];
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
  for (const auto& [id, when] : next_attempts_) {
    if (when <= now) due.push_back(id);
  }
  bool worked = false;
  for (const ConnectionId id : due) worked |= serve(id, now, observer);
  while (!unauthenticated_.empty() && unauthenticated_.begin()->second <= now) {
    fail(unauthenticated_.begin()->first,
         {Reason::timed_out, fmt::format("authentication took over {:g} s",
                                         Seconds(identity_.handshake_timeout).count())},
         observer);
  }
  return worked;
}

TimePoint Plane::next_due() const {
  if (!ready_.empty()) return TimePoint::min();
  TimePoint due = accept_due_;
  if (!unauthenticated_.empty()) due = std::min(due, unauthenticated_.begin()->second);
  for (const auto& [id, when] : next_attempts_) due = std::min(due, when);
  return due;
}

bool Plane::needs_polling() const { return !polled_.empty() || (listener_ && listener_->fd() < 0); }

void Plane::accept(TimePoint now, Observer& observer) {
  accept_due_ = TimePoint::max();
  for (int i = 0; listener_; ++i) {
    if (i == batch_limit) {
      accept_due_ = now;
      return;
    }
    auto stream = adopted_.empty() ? listener_->accept() : std::move(adopted_.front());
    if (!adopted_.empty()) adopted_.pop_front();
    // The listener is edge-triggered, so after an error only a timer can retry.
    if (!stream) accept_due_ = now + accept_retry;
    if (!stream || !*stream) return;
    if (unauthenticated_.size() == max_unauthenticated) {
      fail(unauthenticated_.begin()->first,
           {Reason::exhausted,
            fmt::format("over {} connections are unauthenticated", max_unauthenticated)},
           observer);
    }
    const ConnectionId id = reserve();
    Connection& connection = connections_[id];
    connection.handshake = Handshake::listener(identity_.keys, identity_.introduction, id, random_);
    unauthenticated_[id] = now + identity_.handshake_timeout;
    if (auto watched = watch(id, connection.stream.emplace(std::move(*stream))); !watched)
      fail(id, watched.error(), observer);
  }
}

Expected<void> Plane::watch(ConnectionId id, const FramedStream& stream) {
  ready_.insert(id);
  if (stream.fd() >= 0)
    return poller_.watch(stream.fd(), Poller::Interest::read_and_write_edges, id);
  polled_.insert(id);
  return {};
}

Expected<void> Plane::start_attempt(ConnectionId id, Connection& connection, TimePoint now) {
  const std::vector<Address>& addresses = connection.dial->addresses;
  const std::size_t address = connection.next_address++;
  next_attempts_.erase(id);
  RAILIO_TRY_GET(socket, network_->dial(addresses[address]));
  FramedStream stream(std::move(socket));
  RAILIO_TRY(watch(id, stream));
  std::ignore = stream.send(connection.handshake->hello());
  connection.attempts.push_back({std::move(stream), address});
  if (connection.next_address < addresses.size()) next_attempts_[id] = now + attempt_delay;
  return {};
}

Expected<std::optional<Message>> Plane::race(ConnectionId id, Connection& connection,
                                             TimePoint now) {
  std::list<Attempt>& attempts = connection.attempts;
  Fault latest{Reason::unreachable, "the host has no address"};
  for (auto attempt = attempts.begin(); attempt != attempts.end();) {
    attempt->stream.flush();
    auto answer = attempt->stream.receive(FramedStream::handshake_message_bytes);
    if (answer && !*answer) {
      ++attempt;
      continue;
    }
    next_attempts_.erase(id);
    if (!answer) {
      latest = answer.error();
      unwatch(attempt->stream);
      attempt = attempts.erase(attempt);
      continue;
    }
    connection.stream.emplace(std::move(attempt->stream));
    connection.reached = attempt->address;
    attempts.erase(attempt);
    for (const Attempt& other : std::exchange(attempts, {})) unwatch(other.stream);
    return answer;
  }
  const auto is_due = [&] { return !next_attempts_.contains(id) || next_attempts_[id] <= now; };
  while (connection.next_address < connection.dial->addresses.size() && is_due()) {
    if (const auto started = start_attempt(id, connection, now); !started) latest = started.error();
  }
  if (attempts.empty()) return tl::unexpected(std::move(latest));
  return std::nullopt;
}

bool Plane::serve(ConnectionId id, TimePoint now, Observer& observer) {
  for (int served = 0; served < batch_limit; ++served) {
    // Looked up each time, because the observer may have closed it.
    const auto found = connections_.find(id);
    if (found == connections_.end()) return served > 0;
    Connection& connection = found->second;
    std::optional<FramedStream>& stream = connection.stream;
    if (stream) stream->flush();
    if (!connection.dial && stream->backlog() > pause_backlog) return served > 0;
    const std::size_t tried = connection.next_address;
    auto message =
        !stream ? race(id, connection, now)
                : stream->receive(connection.handshake ? FramedStream::handshake_message_bytes
                                                       : FramedStream::message_bytes);
    if (message && !*message) return served > 0 || connection.next_address > tried;
    const Expected<void> outcome = message ? deliver(id, connection, std::move(**message), observer)
                                           : tl::unexpected(message.error());
    if (!outcome) fail(id, outcome.error(), observer);
  }
  ready_.insert(id);
  return true;
}

bool Plane::is_dialling_with(const Hello& hello) const {
  return std::ranges::any_of(connections_, [&](const auto& entry) {
    const Connection& own = entry.second;
    // Any peer that it dials sees the nonce, so the dial must be one that this engine could answer.
    return own.dial && own.handshake && own.handshake->hello().nonce == hello.nonce &&
           own.dial->incarnation == hello.incarnation;
  });
}

Expected<void> Plane::deliver(ConnectionId id, Connection& connection, Message message,
                              Observer& observer) {
  if (!connection.handshake) {
    observer.received(id, std::move(message));
    return {};
  }
  RAILIO_TRY_GET(answer, connection.handshake->receive(message));
  if (const auto& party = connection.handshake->party(); party && !connection.dial) {
    // An engine trusts itself with more than its peers, and every peer knows its incarnation.
    if (party->introduction.incarnation == identity_.introduction.incarnation &&
        !is_dialling_with(connection.handshake->hello()))
      return fault(Reason::denied, "the dialler has taken the listener's incarnation");
    RAILIO_TRY(observer.admit(*party));
  }
  if (answer && !connection.stream->send(*answer)) {
    return fault(Reason::exhausted, fmt::format("the handshake message exceeds {} bytes",
                                                FramedStream::message_bytes));
  }
  if (auto party = std::move(connection.handshake->party())) {
    // Whoever asks for any engine at an address wants one that will take its work.
    if (connection.dial && connection.dial->incarnation == 0 && party->introduction.is_draining)
      return fault(Reason::stale, "it is draining; connect to its successor");
    connection.handshake.reset();
    unauthenticated_.erase(id);
    observer.opened(id, std::move(*party));
  }
  return {};
}

void Plane::fail(ConnectionId id, Fault fault, Observer& observer) {
  Connection& connection = connections_.at(id);
  if (connection.handshake && connection.dial && connection.stream &&
      fault.reason == Reason::stale && connection.dial->addresses.size() > 1) {
    // Another address of the name may have the engine that is wanted.
    Dial others = std::move(*connection.dial);
    others.addresses.erase(others.addresses.begin() +
                           static_cast<std::ptrdiff_t>(connection.reached));
    close(id);
    dial(id, std::move(others));
    connections_.at(id).passed_over = std::move(fault);
    return;
  }
  if (connection.handshake && connection.passed_over) fault = *connection.passed_over;
  if (connection.handshake && !connection.dial && fault.reason <= Reason::exhausted) {
    std::ignore =
        connection.stream->send(Refusal{static_cast<std::uint8_t>(fault.reason), fault.text});
  }
  close(id);
  observer.failed(id, std::move(fault));
}

void Plane::unwatch(const FramedStream& stream) {
  if (stream.fd() >= 0) poller_.forget(stream.fd());
}

}  // namespace railio::control
