#pragma once

#include "control/plane.h"
#include "engine/runtime/runtime.h"

namespace railio::detail {

using control::ConnectionId;
using Observer = control::Plane::Observer;

/// Stands between the engine and the control plane, whose sockets and handshakes run outside the
/// engine's lock. Calls from under the lock are queued for the plane. Each connection's events go,
/// under the lock, to whoever dialled it or took it over, or else to the observer of arrivals.
class ControlDispatcher final : Observer {
 public:
  ControlDispatcher(Runtime& runtime, std::shared_ptr<control::Network> network)
      : runtime_(runtime), network_(std::move(network)) {}

  /// Gives the listener, which is for the caller to look at only until the workers start.
  Result<const control::Listener*> listen(const control::Address& address, const std::string& key,
                                          control::Introduction introduction, Observer& arrivals);
  /// For a closing engine, from any thread.
  void abandon_look_ups() { are_look_ups_abandoned_ = true; }

  /// `observer` is held until the connection ends or is handed over.
  ConnectionId dial(const control::Endpoint& endpoint, std::uint64_t joins,
                    std::shared_ptr<Observer> observer, control::MakeStream over = {});
  /// As Plane::adopt().
  void adopt(control::MakeStream stream);
  void hand_over(ConnectionId id, std::shared_ptr<Observer> observer) {
    (*observers_)[id] = std::move(observer);
  }
  void send(ConnectionId id, const control::Message& message);
  /// No event of the connection is delivered after this.
  void close(ConnectionId id);
  /// Queues any other call.
  void post(std::function<void(control::Plane&)> call);

  /// Only within step(), which is to say in an observer or a timer.
  control::Plane& plane() { return RAILIO_ASSERT(is_stepping_), *plane_; }
  /// Likewise: takes a connection for a lane. Null if the peer has sent more on it.
  std::unique_ptr<StreamLane> detach(ConnectionId id);

  // For the first worker, without the engine's lock.
  /// A round of the plane, and then the timers that are due. Says whether there was any work.
  bool step(TimePoint now);
  int fd() const { return plane_->fd(); }
  TimePoint next_due() const { return std::min(next_due_.load(), runtime_.timers.next_due()); }
  bool needs_polling() const { return needs_polling_; }
  void shut_down();

 private:
  control::Expected<void> admit(const control::PeerIdentity& party) override;
  void opened(ConnectionId id, control::PeerIdentity party) override;
  void received(ConnectionId id, control::Message message) override;
  void failed(ConnectionId id, control::Fault fault) override;
  template <class Call>
  void deliver(ConnectionId id, Call call);
  void start(ConnectionId id, control::Plane::Dial dial);
  void resolve_next();
  control::Expected<std::vector<control::Address>> resolve(const control::Address& name) const;
  control::Keys keys_for(const std::string& key) const;

  Runtime& runtime_;
  const std::shared_ptr<control::Network> network_;
  Observer* arrivals_ = nullptr;
  /// Used only from the tasks of Runtime::control_output, or with those excluded.
  std::unique_ptr<control::Plane> plane_;
  std::atomic<bool> is_stepping_ = false;
  std::atomic<bool> are_look_ups_abandoned_ = false;
  std::atomic<TimePoint> next_due_ = TimePoint::min();
  bool needs_polling_ = false;

  Guarded<std::map<ConnectionId, std::shared_ptr<Observer>>> observers_;
  /// Dials whose one address is a name that waits its turn to be looked up.
  Guarded<std::map<ConnectionId, control::Plane::Dial>> unresolved_;
  Guarded<std::size_t> resolving_{0U};
  Mutex mutex_;
  /// Connections that the plane has yet to close.
  std::set<ConnectionId> closing_ RAILIO_GUARDED_BY(mutex_);
};

}  // namespace railio::detail
