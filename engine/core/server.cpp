#include "engine/core/server.h"

#include "engine/core/client.h"
#include "engine/core/core.h"
#include "engine/core/wire.h"

namespace railio::detail {

void Server::opened(ConnectionId id, control::Party party) {
  if (!is_sound(party.introduction)) {
    refuse(id, control::Reason::malformed, "the introduction is malformed");
  } else if (party.connection != 0) {
    join(id, party);
  } else if (clients_.size() >= limits::peers) {
    refuse(id, control::Reason::exhausted, fmt::format("it has {} peers already", limits::peers));
  } else {
    core_.notifications->peer_connected(party.introduction.incarnation);
    core_.log(LogLevel::info, "'{}' has connected", party.introduction.name);
    clients_[id] = std::make_shared<Client>(core_, id, std::move(party.introduction));
  }
}

void Server::join(ConnectionId id, const control::Party& party) {
  const auto found = clients_.find(party.connection);
  if (found == clients_.end() ||
      found->second->introduction().incarnation != party.introduction.incarnation) {
    refuse(id, control::Reason::stale, "the lane's control connection has ended");
  } else if (joining_.size() >= limits::peers) {
    refuse(id, control::Reason::exhausted, "too many lanes are opening");
  } else {
    const auto give_up = [this, id] {
      take_joining(id);
      core_.switchboard.close(id);
    };
    joining_[id] = {found->second,
                    core_.timers.at(later(core_.now(), *core_.options.connect_timeout), give_up)};
  }
}

void Server::received(ConnectionId id, control::Message message) {
  if (const auto found = clients_.find(id); found != clients_.end()) {
    found->second->receive(message);
    return;
  }
  const std::shared_ptr<Client> client = take_joining(id);
  const auto* request = std::get_if<control::OpenLane>(&message);
  if (client && client->connected() && request != nullptr) {
    client->open_lane(*request, id);
  } else {
    core_.switchboard.close(id);
  }
}

void Server::failed(ConnectionId id, control::Fault fault) {
  if (const auto found = clients_.find(id); found != clients_.end()) {
    found->second->end(to_error(fault));
  } else if (!take_joining(id)) {
    // Probes and scanners can come at any rate, so they stay out of the default log.
    ++core_.counters.connections_refused;
    core_.log(LogLevel::info, "refused a connection: {}", fault.text);
  }
}

std::shared_ptr<Client> Server::take_joining(ConnectionId id) {
  auto node = joining_.extract(id);
  if (node.empty()) return nullptr;
  core_.timers.cancel(node.mapped().timer);
  return std::move(node.mapped().client);
}

void Server::refuse(ConnectionId id, control::Reason reason, const std::string& text) {
  ++core_.counters.connections_refused;
  core_.switchboard.send(id, control::Refusal{static_cast<std::uint8_t>(reason), text});
  core_.switchboard.close(id);
}

Condition Server::recall(std::uint64_t region) {
  auto holders = std::make_shared<std::vector<std::shared_ptr<Client>>>();
  for (const auto& [id, client] : clients_) {
    if (client->recall(region)) holders->push_back(client);
  }
  if (holders->empty()) return [] { return true; };
  const Timers::Id timer =
      core_.timers.at(later(core_.now(), *core_.options.fence_timeout), [holders, region] {
        for (const auto& client : *holders) client->fence(region);
      });
  return [this, holders, region, timer] {
    while (!holders->empty() && !holders->back()->holds(region)) holders->pop_back();
    if (holders->empty()) core_.timers.cancel(timer);
    return holders->empty();
  };
}

void Server::close_all() {
  while (!joining_.empty()) {
    const ConnectionId id = joining_.begin()->first;
    take_joining(id);
    core_.switchboard.close(id);
  }
  for (const auto& [id, client] : clients_) client->end(std::nullopt);
}

}  // namespace railio::detail
