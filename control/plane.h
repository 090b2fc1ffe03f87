#pragma once

#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "control/framing.h"
#include "control/handshake.h"
#include "control/network.h"
#include "control/poller.h"

namespace railio::control {

using ConnectionId = std::uint64_t;

/// An engine's listener and all its control connections, from the first byte until they close. It
/// has no thread and no lock: its owner calls step() when fd() is readable or next_due() has come.
class Plane {
 public:
  /// Beyond this many unauthenticated connections, the oldest is dropped.
  static constexpr std::size_t max_unauthenticated = 512;

  /// Called from step() alone. It may call anything but step().
  class Observer {
   public:
    virtual ~Observer() = default;
    /// Accepts or rejects an authenticated dialler. A fault is sent to it instead of Welcome.
    virtual Expected<void> admit(const PeerIdentity& /*party*/) { return {}; }
    virtual void opened(ConnectionId id, PeerIdentity party) = 0;
    virtual void received(ConnectionId id, Message message) = 0;
    /// The connection is gone. Not called after close() or detach().
    virtual void failed(ConnectionId id, Fault fault) = 0;
  };

  struct Identity {
    Introduction introduction;
    Keys keys;
    Duration handshake_timeout{};
  };

  struct Dial {
    /// Resolved. Each is tried a little after the one before, and the first to answer is kept.
    std::vector<Address> addresses;
    Keys keys;
    std::uint64_t incarnation = 0;
    std::uint64_t joins = 0;
    /// In place of the addresses: a stream without a descriptor, whose other end the listener
    /// adopts.
    MakeStream over{};
  };

  static Expected<std::unique_ptr<Plane>> create(std::shared_ptr<Network> network, Random random,
                                                 const Address& address, Identity identity);

  /// Until it stops listening.
  const Listener& listener() const { return *listener_; }
  int fd() const { return poller_.fd(); }
  void stop_listening();
  /// A change applies to the handshakes that start from now on.
  Introduction& introduction() { return identity_.introduction; }

  /// Allocates an id for dial(), before the addresses are resolved. Safe from any thread.
  ConnectionId reserve() { return ++last_id_; }
  /// The attempt lasts until it succeeds, fails or is closed. The caller enforces any timeout.
  void dial(ConnectionId id, Dial dial);
  /// Takes a stream as if it had come to the listener.
  void adopt(std::unique_ptr<Stream> stream);
  /// False if the connection is not open, or cannot take the message.
  bool send(ConnectionId id, const Message& message);
  /// Skips the backlog limit, which the caller enforces. Does nothing unless the connection is
  /// open.
  void send_framed(ConnectionId id, ByteView framed);
  void close(ConnectionId id) { detach(id); }
  /// Ends the connection but keeps its stream. Null if bytes were still buffered.
  std::unique_ptr<Stream> detach(ConnectionId id);
  /// FramedStream's activity counter, or 0 if the connection is not open.
  std::uint64_t activity_count(ConnectionId id);
  /// The address that a dial reached.
  std::optional<Address> dialled(ConnectionId id) const;
  /// As Stream::local_host(), for a connection that is open.
  std::string local_host(ConnectionId id);

  /// Does a bounded amount of work, and returns whether there was any.
  bool step(TimePoint now, Observer& observer);
  /// When step() is needed even if fd() does not become readable.
  TimePoint next_due() const;
  /// Whether some stream has no descriptor, and so must be polled by calling step().
  bool needs_polling() const;

 private:
  /// A dial's stream that has been sent Hello, and has not answered.
  struct Attempt {
    FramedStream stream;
    std::size_t address = 0;
  };

  struct Connection {
    /// Empty until an attempt is answered.
    std::optional<FramedStream> stream;
    /// Empty once the connection is open.
    std::optional<Handshake> handshake;
    /// Empty for one that was accepted.
    std::optional<Dial> dial;
    std::list<Attempt> attempts;
    std::size_t next_address = 0;
    std::size_t reached = 0;
    /// What an earlier address has answered, which says more than a failure at the others.
    std::optional<Fault> passed_over;
  };

  Plane(std::shared_ptr<Network> network, Random random, Identity identity, Poller poller,
        std::unique_ptr<Listener> listener);

  FramedStream* open_stream(ConnectionId id);
  void accept(TimePoint now, Observer& observer);
  Expected<void> watch(ConnectionId id, const FramedStream& stream);
  Expected<void> start_attempt(ConnectionId id, Connection& connection, TimePoint now);
  /// Moves a dial's attempts on, and gives the first answer.
  Expected<std::optional<Message>> race(ConnectionId id, Connection& connection, TimePoint now);
  bool serve(ConnectionId id, TimePoint now, Observer& observer);
  bool is_dialling_with(const Hello& hello) const;
  Expected<void> deliver(ConnectionId id, Connection& connection, Message message,
                         Observer& observer);
  void fail(ConnectionId id, Fault fault, Observer& observer);
  void unwatch(const FramedStream& stream);

  std::shared_ptr<Network> network_;
  Random random_;
  Identity identity_;
  Poller poller_;
  std::unique_ptr<Listener> listener_;
  std::list<std::unique_ptr<Stream>> adopted_;
  TimePoint accept_due_ = TimePoint::max();

  std::atomic<ConnectionId> last_id_ = 0;
  std::map<ConnectionId, Connection> connections_;
  /// Accepted connections still in their handshake, with their deadlines; the first is the oldest.
  std::map<ConnectionId, TimePoint> unauthenticated_;
  /// When dials try their next address, unless an attempt fails sooner.
  std::map<ConnectionId, TimePoint> next_attempts_;
  /// Served in the next step, even without an event.
  std::set<ConnectionId> ready_;
  /// Streams without a descriptor, which are served in every step.
  std::set<ConnectionId> polled_;
};

}  // namespace railio::control
