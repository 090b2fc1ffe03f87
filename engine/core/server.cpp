#include "engine/core/server.h"

#include "engine/core/client.h"
#include "engine/core/core.h"
#include "engine/core/wire.h"

namespace railio::detail {

namespace {

constexpr std::size_t most_arrivals = 1 << 14;

}  // namespace

control::Expected<void> Server::admit(const control::Party& party) {
  using enum control::Reason;
  if (!is_sound(party.introduction))
    return control::fault(malformed, "the introduction is malformed");
  if (arrivals_.size() >= most_arrivals)
    return control::fault(exhausted, "too many connections are opening");
  if (party.connection == 0) return check_room(party.introduction.incarnation);
  const Client* client = client_of(party.introduction.incarnation);
  if (client == nullptr || !client->connected() || client->id() != party.connection) {
    return control::fault(stale, "it has given up on this engine");
  }
  return {};
}

control::Expected<void> Server::check_room(std::uint64_t incarnation) const {
  if (!core_.is_open()) return control::fault(control::Reason::stale, "it is closing");
  if (clients_.size() < *core_.options.max_peers || client_of(incarnation) != nullptr) return {};
  return control::fault(
      control::Reason::exhausted,
      fmt::format("it has {} peers already; raise its max_peers", clients_.size()));
}

void Server::opened(ConnectionId id, control::Party party) {
  arrivals_[id] = {std::move(party),
                   core_.timers.at(later(core_.now(), *core_.options.connect_timeout),
                                   [this, id] { turn_away(id); })};
}

void Server::received(ConnectionId id, control::Message message) {
  Arrival& arrival = arrivals_.at(id);
  auto* const request = std::get_if<control::Begin>(&message);
  if (arrival.party.connection == 0 && request != nullptr && !arrival.request) {
    arrival.request = std::move(*request);
    return begin(id);
  }
  const auto client = clients_.find(arrival.party.connection);
  if (client == clients_.end() || !client->second->connected()) return turn_away(id);
  forget_arrival(id);
  join(id, *client->second, message);
}

void Server::begin(ConnectionId id) {
  if (!arrivals_.contains(id)) return;
  const control::Introduction& introduction = arrivals_.at(id).party.introduction;
  const control::Begin& request = arrivals_.at(id).request.value();
  if (const auto room = check_room(introduction.incarnation); !room) {
    const control::Fault& fault = room.error();
    core_.switchboard.send(id,
                           control::Refusal{static_cast<std::uint8_t>(fault.reason), fault.text});
    return turn_away(id);
  }
  if (Client* other = client_of(introduction.incarnation)) {
    // It comes late, from an attempt that the peer has given up for a newer one.
    if (other->conversation() > request.conversation) return turn_away(id);
    other->supersede();
    return core_.monitor.when([this, earlier = other->id()] { return !clients_.contains(earlier); },
                              [this, id] { begin(id); });
  }
  core_.log(LogLevel::info, "'{}' has connected", introduction.name);
  const auto client = clients_[id] =
      std::make_shared<Client>(core_, id, introduction, request.conversation);
  by_incarnation_[introduction.incarnation] = client.get();
  core_.switchboard.hand_over(id, client);
  core_.switchboard.send(id, control::Begun{client->hold_again(request.regions)});
  if (rails_) client->send(*rails_);
  forget_arrival(id);
}

void Server::join(ConnectionId id, Client& client, const control::Message& message) {
  if (const auto* request = std::get_if<control::OpenLane>(&message)) {
    client.open_lane(*request, id);
  } else if (const auto* link = std::get_if<control::OpenLink>(&message)) {
    client.channels().on(*link, id);
  } else if (const auto* resume = std::get_if<control::Resume>(&message)) {
    client.resume(id, *resume);
  } else {
    core_.switchboard.close(id);
  }
}

void Server::failed(ConnectionId id, control::Fault fault) {
  if (forget_arrival(id)) return;
  // Probes and scanners can come at any rate, so they stay out of the default log.
  ++core_.counters.connections_refused;
  core_.log(LogLevel::info, "refused a connection: {}", fault.text);
}

bool Server::forget_arrival(ConnectionId id) {
  const auto node = arrivals_.extract(id);
  if (!node.empty()) core_.timers.cancel(node.mapped().timer);
  return !node.empty();
}

void Server::turn_away(ConnectionId id) {
  forget_arrival(id);
  core_.switchboard.close(id);
}

Client* Server::client_of(std::uint64_t incarnation) const {
  const auto found = by_incarnation_.find(incarnation);
  return found == by_incarnation_.end() ? nullptr : found->second;
}

void Server::forget(const Client& client) {
  by_incarnation_.erase(client.introduction().incarnation);
  clients_.erase(client.id());
}

void Server::announce(const control::Introduction& fresh) {
  control::RailsChanged change;
  for (const control::BackendOffer& offer : fresh.backends)
    change.descriptions.push_back(offer.description);
  for (const auto& [id, client] : clients_) client->send(change);
  rails_ = std::move(change);
}

Condition Server::recall(std::uint64_t region) {
  auto holders = std::make_shared<std::vector<std::shared_ptr<Client>>>();
  for (const auto& [id, client] : clients_) {
    if (client->recall(region)) holders->push_back(client);
  }
  if (holders->empty()) return [] { return true; };
  const auto fence = [region](Client& client) {
    client.fence("the owner closed a region", [&client, region] { client.forget_keys(region); });
  };
  for (const auto& client : *holders) {
    if (client->is_silent()) fence(*client);
  }
  const Timers::Id timer =
      core_.timers.at(later(core_.now(), *core_.options.fence_timeout), [holders, region, fence] {
        for (const auto& client : *holders) {
          if (client->holds(region)) fence(*client);
        }
      });
  return [this, holders, region, timer] {
    while (!holders->empty() && !holders->back()->holds(region)) holders->pop_back();
    if (holders->empty()) core_.timers.cancel(timer);
    return holders->empty();
  };
}

void Server::close_channels_and_mappings() {
  const Error closed = core_.check_open().error();
  for (const auto& [id, client] : clients_) {
    client->channels().close_all(closed);
    client->importer().close(closed);
  }
}

void Server::close_all() {
  core_.switchboard.plane().stop_listening();
  while (!arrivals_.empty()) turn_away(arrivals_.begin()->first);
  for (const auto& [id, client] : clients_) client->end(std::nullopt);
}

}  // namespace railio::detail
