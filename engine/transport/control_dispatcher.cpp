#include "engine/transport/control_dispatcher.h"

#include <future>

#include "engine/transport/wire.h"

namespace railio::detail {
namespace {

class ConnectionLane final : public StreamLane {
 public:
  explicit ConnectionLane(std::unique_ptr<control::Stream> stream) : stream_(std::move(stream)) {}

  int fd() const override { return stream_->fd(); }
  Result<std::size_t> send(std::span<const iovec> from) override {
    return stream_->write(from).map_error(to_lane_error);
  }
  Result<std::size_t> receive(std::span<const iovec> into) override {
    return stream_->read(into).map_error(to_lane_error);
  }

 private:
  /// Whether the peer is lost is for the control link to say.
  static Error to_lane_error(const control::Fault& fault) {
    return {ErrorCode::device, fault.text};
  }

  std::unique_ptr<control::Stream> stream_;
};

}  // namespace

control::Keys ControlDispatcher::keys_for(const std::string& key) const {
  const Options& options = runtime_.options;
  control::Keys keys = key == *options.secret ? *options.old_secrets : control::Keys();
  keys.insert(keys.begin(), key);
  return keys;
}

Result<const control::Listener*> ControlDispatcher::listen(const control::Address& address,
                                                           const std::string& key,
                                                           control::Introduction introduction,
                                                           Observer& arrivals) {
  network_->limit_to(*runtime_.options.interfaces);
  const Duration timeout = std::chrono::ceil<Duration>(*runtime_.options.connect_timeout);
  auto plane = control::Plane::create(network_, runtime_.random, address,
                                      {std::move(introduction), keys_for(key), timeout});
  if (!plane) return fail(to_error(plane.error()));
  plane_ = std::move(*plane);
  arrivals_ = &arrivals;
  return &plane_->listener();
}

void ControlDispatcher::post(std::function<void(control::Plane&)> call) {
  runtime_.control_output.post([this, call = std::move(call)] {
    if (plane_) call(*plane_);
  });
}

ConnectionId ControlDispatcher::dial(const control::Endpoint& endpoint, std::uint64_t joins,
                                     std::shared_ptr<Observer> observer, control::MakeStream over) {
  const ConnectionId id = plane_->reserve();
  hand_over(id, std::move(observer));
  const control::Plane::Dial dial{
      {endpoint.address}, keys_for(endpoint.key), endpoint.incarnation, joins, std::move(over)};
  if (dial.over || network_->is_resolved(endpoint.address)) {
    start(id, dial);
  } else {
    (*unresolved_)[id] = dial;
    resolve_next();
  }
  return id;
}

void ControlDispatcher::start(ConnectionId id, control::Plane::Dial dial) {
  post([this, id, dial = std::move(dial)](control::Plane& plane) {
    plane.dial(id, dial);
    next_due_ = TimePoint::min();
    runtime_.wake();
  });
}

void ControlDispatcher::adopt(control::MakeStream stream) {
  post([this, stream = std::move(stream)](control::Plane& plane) {
    plane.adopt(stream());
    next_due_ = TimePoint::min();
    runtime_.wake();
  });
}

void ControlDispatcher::resolve_next() {
  // A name service can take seconds, and fences and closes need helper threads too.
  constexpr std::size_t max_at_once = 2;
  if (*resolving_ == max_at_once || unresolved_->empty()) return;
  ++*resolving_;
  auto next = unresolved_->extract(unresolved_->begin());
  auto found = std::make_shared<control::Expected<std::vector<control::Address>>>();
  runtime_.offload(
      [this, found, name = next.mapped().addresses.front()] { *found = resolve(name); },
      [this, found, id = next.key(), dial = next.mapped()]() mutable {
        --*resolving_;
        resolve_next();
        if (!observers_->contains(id)) return;
        if (!*found) return observers_->extract(id).mapped()->failed(id, found->error());
        dial.addresses = std::move(**found);
        start(id, std::move(dial));
      });
}

// Nothing can interrupt getaddrinfo, so it runs on a thread that a closing engine can leave behind.
control::Expected<std::vector<control::Address>> ControlDispatcher::resolve(
    const control::Address& name) const {
  using Found = control::Expected<std::vector<control::Address>>;
  const auto task = std::make_shared<std::packaged_task<Found()>>(
      [network = network_, name] { return network->resolve(name); });
  std::future<Found> found = task->get_future();
  auto thread = start_thread("railio-resolver", [task] { (*task)(); });
  if (!thread) return control::fault(control::Reason::exhausted, thread.error().message);
  while (found.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready) {
    if (!are_look_ups_abandoned_ && !runtime_.has_failed()) continue;
    thread->detach();
    return control::fault(control::Reason::timed_out, "the look-up of its name was abandoned");
  }
  return found.get();
}

void ControlDispatcher::send(ConnectionId id, const control::Message& message) {
  post([id, message](control::Plane& plane) { plane.send(id, message); });
}

void ControlDispatcher::close(ConnectionId id) {
  if (id == 0) return;
  observers_->erase(id);
  unresolved_->erase(id);
  {
    const MutexLock lock(mutex_);
    closing_.insert(id);
  }
  post([this, id](control::Plane& plane) {
    plane.close(id);
    const MutexLock lock(mutex_);
    closing_.erase(id);
  });
}

std::unique_ptr<StreamLane> ControlDispatcher::detach(ConnectionId id) {
  observers_->erase(id);
  auto stream = plane().detach(id);
  return stream ? std::make_unique<ConnectionLane>(std::move(stream)) : nullptr;
}

bool ControlDispatcher::step(TimePoint now) {
  const auto exclusive = runtime_.control_output.exclude_others();
  is_stepping_ = true;
  // Messages first: after a pause of our own, answers and their timeouts are due together.
  bool worked = plane_->step(now, *this);
  if (now >= runtime_.timers.next_due())
    worked |= runtime_.locked([&] { return !runtime_.has_failed() && runtime_.timers.run(now); });
  is_stepping_ = false;
  next_due_ = plane_->next_due();
  needs_polling_ = plane_->needs_polling();
  return worked;
}

void ControlDispatcher::shut_down() {
  const auto exclusive = runtime_.control_output.exclude_others();
  runtime_.locked([this] { observers_->clear(); });
  if (!runtime_.has_failed()) runtime_.flush_output();
  plane_.reset();
}

template <class Call>
void ControlDispatcher::deliver(ConnectionId id, Call call) {
  runtime_.locked([&] {
    if (const MutexLock lock(mutex_); closing_.contains(id) || runtime_.has_failed()) return;
    const auto found = observers_->find(id);
    // A copy, since the observer may close its own connection.
    const auto observer = found == observers_->end() ? nullptr : found->second;
    call(observer ? *observer : *arrivals_);
  });
}

control::Expected<void> ControlDispatcher::admit(const control::PeerIdentity& party) {
  control::Expected<void> admitted;
  deliver(0, [&](Observer& observer) { admitted = observer.admit(party); });
  return admitted;
}

void ControlDispatcher::opened(ConnectionId id, control::PeerIdentity party) {
  deliver(id, [&](Observer& observer) { observer.opened(id, std::move(party)); });
}

void ControlDispatcher::received(ConnectionId id, control::Message message) {
  deliver(id, [&](Observer& observer) { observer.received(id, std::move(message)); });
}

void ControlDispatcher::failed(ConnectionId id, control::Fault fault) {
  deliver(id, [&](Observer& observer) {
    observer.failed(id, std::move(fault));
    observers_->erase(id);
  });
}

}  // namespace railio::detail
