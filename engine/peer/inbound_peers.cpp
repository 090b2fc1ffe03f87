#include "engine/peer/inbound_peers.h"

#include "engine/transport/wire.h"

namespace railio::detail {
namespace {

constexpr std::size_t max_arrivals = 1 << 14;

}  // namespace

control::Expected<void> InboundPeers::admit(const control::PeerIdentity& party) {
  using enum control::Reason;
  if (const Status sound = check(party.introduction); !sound)
    return control::fault(malformed, sound.error().message);
  if (arrivals_.size() >= max_arrivals)
    return control::fault(exhausted, "too many connections are opening");
  if (party.connection == 0) return check_room(party.introduction.incarnation);
  if (joined_by(party) == nullptr) return control::fault(stale, "it has given up on this engine");
  return {};
}

control::Expected<void> InboundPeers::check_room(std::uint64_t incarnation) const {
  if (!runtime_.is_open()) return control::fault(control::Reason::stale, "it is closing");
  if (peers_.size() < *runtime_.options.max_peers || peers_.contains(incarnation)) return {};
  return control::fault(control::Reason::exhausted,
                        fmt::format("it has {} peers already; raise its max_peers", peers_.size()));
}

InboundPeer* InboundPeers::find(std::uint64_t incarnation) const {
  const auto found = peers_.find(incarnation);
  return found == peers_.end() ? nullptr : found->second.get();
}

InboundPeer* InboundPeers::joined_by(const control::PeerIdentity& party) const {
  InboundPeer* peer = find(party.introduction.incarnation);
  return peer != nullptr && !peer->lost() && peer->first_connection() == party.connection ? peer
                                                                                          : nullptr;
}

void InboundPeers::opened(ConnectionId id, control::PeerIdentity party) {
  arrivals_[id] = {std::move(party), runtime_.timers.add(*runtime_.options.connect_timeout,
                                                         [this, id] { reject(id); })};
}

void InboundPeers::received(ConnectionId id, control::Message message) {
  Arrival& arrival = arrivals_.at(id);
  auto* const request = std::get_if<control::Begin>(&message);
  if (arrival.party.connection == 0 && request != nullptr && !arrival.request) {
    arrival.request = std::move(*request);
    return begin(id);
  }
  InboundPeer* const peer = joined_by(arrival.party);
  if (peer == nullptr) return reject(id);
  forget_arrival(id);
  peer->join(id, message);
}

void InboundPeers::begin(ConnectionId id) {
  if (!arrivals_.contains(id)) return;
  const control::Introduction& introduction = arrivals_.at(id).party.introduction;
  const control::Begin& request = arrivals_.at(id).request.value();
  const std::uint64_t incarnation = introduction.incarnation;
  if (const auto room = check_room(incarnation); !room) {
    control_.send(
        id, control::Refusal{static_cast<std::uint8_t>(room.error().reason), room.error().text});
    return reject(id);
  }
  if (InboundPeer* earlier = find(incarnation)) {
    // It comes late, from an attempt that the peer has given up for a newer one.
    if (earlier->conversation() > request.conversation) return reject(id);
    earlier->supersede();
    successors_.emplace(incarnation, id);
    return;
  }
  runtime_.log(LogLevel::info, "'{}' has connected", introduction.name);
  const auto peer = peers_[incarnation] = std::make_shared<InboundPeer>(
      engine_, id, introduction, request.conversation, [this, incarnation] { ended(incarnation); });
  runtime_.background.add();
  const bool drains = is_draining_ && incarnation != runtime_.incarnation;
  control_.send(id, control::Begun{peer->begin(request.regions), drains});
  if (rails_) peer->send(*rails_);
  peer->catch_up();
  if (drains) peer->drain();
  forget_arrival(id);
}

void InboundPeers::ended(std::uint64_t incarnation) {
  peers_.erase(incarnation);
  runtime_.background.done();
  while (const auto next = successors_.extract(incarnation))
    runtime_.defer([this, id = next.mapped()] { begin(id); });
}

void InboundPeers::failed(ConnectionId id, control::Fault fault) {
  if (forget_arrival(id)) return;
  // Probes and scanners can come at any rate, so they stay out of the default log.
  ++runtime_.counters->connections_refused;
  runtime_.log(LogLevel::info, "refused a connection: {}", fault.text);
}

bool InboundPeers::forget_arrival(ConnectionId id) {
  const auto node = arrivals_.extract(id);
  if (!node.empty()) runtime_.timers.cancel(node.mapped().timer);
  return !node.empty();
}

void InboundPeers::reject(ConnectionId id) {
  forget_arrival(id);
  control_.close(id);
}

void InboundPeers::announce(const control::Introduction& fresh) {
  rails_ = {fresh.backends, fresh.hosts};
  for (const auto& [id, peer] : peers_) peer->send(*rails_);
}

void InboundPeers::drain() {
  if (std::exchange(is_draining_, true)) return;
  control_.post([](control::Plane& plane) { plane.introduction().is_draining = true; });
  for (const auto& [id, peer] : peers_) {
    if (id != runtime_.incarnation) peer->drain();
  }
}

bool InboundPeers::have_drained() const {
  return std::ranges::all_of(peers_, [this](const auto& entry) {
    return entry.first == runtime_.incarnation || entry.second->has_drained();
  });
}

void InboundPeers::close_all() {
  control_.post(&control::Plane::stop_listening);
  while (!arrivals_.empty()) reject(arrivals_.begin()->first);
  for (const auto& [id, peer] : peers_) peer->hang_up();
}

}  // namespace railio::detail
