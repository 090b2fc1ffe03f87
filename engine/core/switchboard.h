#pragma once

#include <map>
#include <memory>

#include "control/plane.h"
#include "railio/error.h"

namespace railio::detail {

class Core;
using control::ConnectionId;
using Observer = control::Plane::Observer;

/// The control plane as the engine uses it: it looks names up off the lock, and takes each
/// connection's news to whoever dialled it or took it over, or else to the server. Guarded by the
/// engine's lock.
class Switchboard final : Observer {
 public:
  explicit Switchboard(Core& core) : core_(core) {}

  Status listen(const control::Address& address, control::Plane::Identity identity);
  control::Plane& plane() { return *plane_; }
  int fd() const { return plane_->fd(); }

  /// `observer` is held until the connection ends or is handed over.
  ConnectionId dial(const control::Endpoint& endpoint, std::uint64_t joins,
                    std::shared_ptr<Observer> observer);
  void hand_over(ConnectionId id, std::shared_ptr<Observer> observer);
  bool send(ConnectionId id, const control::Message& message);
  void send_framed(ConnectionId id, control::ByteView framed) {
    if (plane_) plane_->send_framed(id, framed);
  }
  void close(ConnectionId id) { detach(id); }
  std::unique_ptr<control::Stream> detach(ConnectionId id);

  bool step(control::TimePoint now) { return plane_->step(now, *this); }
  control::TimePoint next_due() const { return plane_->next_due(); }
  bool needs_polling() const { return plane_->needs_polling(); }

  void shut_down();

 private:
  control::Expected<void> admit(const control::Party& party) override;
  void opened(ConnectionId id, control::Party party) override;
  void received(ConnectionId id, control::Message message) override;
  void failed(ConnectionId id, control::Fault fault) override;

  void start(ConnectionId id, control::Plane::Dial dial);
  void resolve_next();
  template <class Call>
  void route(ConnectionId id, Call call);

  Core& core_;
  std::unique_ptr<control::Plane> plane_;
  std::map<ConnectionId, std::shared_ptr<Observer>> dialled_;
  /// Dials whose one address is a name that waits its turn to be looked up.
  std::map<ConnectionId, control::Plane::Dial> unresolved_;
  std::size_t resolving_ = 0;
};

}  // namespace railio::detail
