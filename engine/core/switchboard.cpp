#include "engine/core/switchboard.h"

#include "engine/core/core.h"
#include "engine/core/server.h"
#include "engine/core/wire.h"

namespace railio::detail {

Status Switchboard::listen(const control::Address& address, control::Plane::Identity identity) {
  auto plane = control::Plane::create(core_.platform.network, core_.platform.random, address,
                                      std::move(identity));
  if (!plane) return fail(to_error(plane.error()));
  plane_ = std::move(*plane);
  return {};
}

ConnectionId Switchboard::dial(const control::Endpoint& endpoint, std::uint64_t joins,
                               std::shared_ptr<Observer> observer) {
  const ConnectionId id = plane_->reserve();
  dialled_[id] = std::move(observer);
  const control::Plane::Dial dial{{endpoint.address}, endpoint.key, endpoint.incarnation, joins};
  if (core_.platform.network->is_resolved(endpoint.address)) {
    start(id, dial);
  } else {
    unresolved_[id] = dial;
    resolve_next();
  }
  return id;
}

void Switchboard::start(ConnectionId id, control::Plane::Dial dial) {
  plane_->dial(id, std::move(dial));
  core_.workers.front()->kick();
}

void Switchboard::resolve_next() {
  // A name service can take seconds, and fences and closes need helper threads too.
  constexpr std::size_t most_at_once = 2;
  if (resolving_ == most_at_once || unresolved_.empty()) return;
  ++resolving_;
  auto next = unresolved_.extract(unresolved_.begin());
  auto found = std::make_shared<control::Expected<std::vector<control::Address>>>();
  core_.offload([found, network = core_.platform.network,
                 name = next.mapped().addresses.front()] { *found = network->resolve(name); },
                [this, found, id = next.key(), dial = next.mapped()]() mutable {
                  --resolving_;
                  resolve_next();
                  if (!dialled_.contains(id)) return;
                  if (!*found) return failed(id, found->error());
                  dial.addresses = std::move(**found);
                  start(id, std::move(dial));
                });
}

void Switchboard::hand_over(ConnectionId id, std::shared_ptr<Observer> observer) {
  dialled_[id] = std::move(observer);
}

bool Switchboard::send(ConnectionId id, const control::Message& message) {
  return plane_ && plane_->send(id, message);
}

std::unique_ptr<control::Stream> Switchboard::detach(ConnectionId id) {
  dialled_.erase(id);
  unresolved_.erase(id);
  return plane_ ? plane_->detach(id) : nullptr;
}

void Switchboard::shut_down() {
  dialled_.clear();
  plane_.reset();
}

template <class Call>
void Switchboard::route(ConnectionId id, Call call) {
  const auto found = dialled_.find(id);
  // A copy, since the observer may close its own connection.
  const std::shared_ptr<Observer> dialler = found == dialled_.end() ? nullptr : found->second;
  call(dialler ? *dialler : *core_.server);
}

control::Expected<void> Switchboard::admit(const control::Party& party) {
  return core_.server->admit(party);
}

void Switchboard::opened(ConnectionId id, control::Party party) {
  route(id, [&](Observer& observer) { observer.opened(id, std::move(party)); });
}

void Switchboard::received(ConnectionId id, control::Message message) {
  route(id, [&](Observer& observer) { observer.received(id, std::move(message)); });
}

void Switchboard::failed(ConnectionId id, control::Fault fault) {
  route(id, [&](Observer& observer) { observer.failed(id, std::move(fault)); });
  dialled_.erase(id);
}

}  // namespace railio::detail
