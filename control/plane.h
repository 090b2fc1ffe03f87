#pragma once

#include <atomic>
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
  /// Past this many connections that have not proved the key, the oldest is dropped.
  static constexpr std::size_t max_strangers = 512;

  /// Called from step() alone. It may call anything but step().
  class Observer {
   public:
    virtual ~Observer() = default;
    /// For a dialler that has proved the key. It gets the fault in place of a Welcome.
    virtual Expected<void> admit(const Party& /*party*/) { return {}; }
    virtual void opened(ConnectionId id, Party party) = 0;
    virtual void received(ConnectionId id, Message message) = 0;
    /// The connection is gone. Not called after close() or detach().
    virtual void failed(ConnectionId id, Fault fault) = 0;
  };

  struct Identity {
    Introduction introduction;
    std::string key;
    /// How long a dialler gets to prove the key.
    Duration patience{};
  };

  struct Dial {
    /// Resolved addresses, tried in turn.
    std::vector<Address> addresses;
    std::string key;
    std::uint64_t incarnation = 0;
    std::uint64_t joins = 0;
  };

  static Expected<std::unique_ptr<Plane>> create(std::shared_ptr<Network> network, Random random,
                                                 const Address& address, Identity identity);

  const Address& address() const { return address_; }
  int fd() const { return poller_.fd(); }
  void stop_listening();
  /// For the handshakes that start from now on.
  void introduce_as(Introduction introduction) { identity_.introduction = std::move(introduction); }

  /// A number for dial(), to be had before the addresses are known. Safe from any thread.
  ConnectionId reserve() { return ++last_id_; }
  /// It goes on until it opens, fails or is closed: timing out is up to the caller.
  void dial(ConnectionId id, Dial dial);
  /// False if the connection is not open, or cannot take the message.
  bool send(ConnectionId id, const Message& message);
  /// The caller bounds these. Nothing happens if the connection is not open.
  void send_framed(ConnectionId id, ByteView framed);
  void close(ConnectionId id);
  /// Ends the connection but keeps its stream. Null if bytes were still buffered.
  std::unique_ptr<Stream> detach(ConnectionId id);
  /// FramedStream's count, or 0 if the connection is not open.
  std::uint64_t signs_of_life(ConnectionId id);
  /// The address that a dial reached.
  std::optional<Address> dialled(ConnectionId id) const;

  /// A bounded round of work. Says whether there was any.
  bool step(TimePoint now, Observer& observer);
  /// When step() is needed even if fd() stays quiet.
  TimePoint next_due() const;
  /// Whether some stream has no descriptor, so that only step() can find its news.
  bool needs_polling() const;

 private:
  struct Connection {
    std::optional<FramedStream> stream;
    /// Empty once the connection is open.
    std::optional<Handshake> handshake;
    /// Empty for one that was accepted.
    std::optional<Dial> dial;
    std::size_t next_address = 0;
  };

  Plane(std::shared_ptr<Network> network, Random random, Identity identity, Poller poller,
        std::unique_ptr<Listener> listener);

  FramedStream* open_stream(ConnectionId id);
  void accept(TimePoint now, Observer& observer);
  Expected<void> attach(ConnectionId id, Connection& connection, std::unique_ptr<Stream> stream);
  Expected<void> dial_next(ConnectionId id, Connection& connection);
  bool serve(ConnectionId id, Observer& observer);
  Expected<void> deliver(ConnectionId id, Connection& connection, Message message,
                         Observer& observer);
  void fail(ConnectionId id, Fault fault, Observer& observer);
  void unwatch(ConnectionId id, Connection& connection);

  std::shared_ptr<Network> network_;
  Random random_;
  Identity identity_;
  Poller poller_;
  std::unique_ptr<Listener> listener_;
  Address address_;
  TimePoint accept_due_ = TimePoint::max();

  std::atomic<ConnectionId> last_id_ = 0;
  std::map<ConnectionId, Connection> connections_;
  /// Accepted connections still in their handshake, with their deadlines; the first is the oldest.
  std::map<ConnectionId, TimePoint> strangers_;
  std::set<ConnectionId> ready_;
  std::set<ConnectionId> polled_;
};

}  // namespace railio::control
