#pragma once

#include <optional>
#include <string>
#include <vector>

#include "control/crypto.h"
#include "control/messages.h"

namespace railio::control {

/// The other end of a connection, once it has proved the key.
struct PeerIdentity {
  Introduction introduction;
  /// From a dialler, Proof::joins; from a listener, Welcome::connection.
  std::uint64_t connection = 0;
};

/// The key, and then any old secrets. Two ends must have one in common.
using Keys = std::vector<std::string>;

Fault fault_of(const Refusal& refusal);

/// Checks the version, and has each end prove the key to the other without showing it. A pure
/// state machine: Hello, Challenge, Proof, Welcome.
class Handshake {
 public:
  /// `incarnation` is the one expected, or 0 for any.
  static Handshake dialler(Keys keys, Introduction self, std::uint64_t incarnation,
                           std::uint64_t joins, const Random& random);
  static Handshake listener(Keys keys, Introduction self, std::uint64_t connection,
                            const Random& random);

  /// The dialler's first message.
  const Hello& hello() const { return hello_; }
  /// Gives the answer to send, if there is one.
  Expected<std::optional<Message>> receive(const Message& message);
  /// Set once the handshake has succeeded.
  std::optional<PeerIdentity>& party() { return party_; }

 private:
  Handshake(Type first, Keys keys, Introduction self, std::uint64_t connection);

  template <class Body>
  const Body* if_awaited(const Message& message) const {
    return awaiting_ == Body::type ? std::get_if<Body>(&message) : nullptr;
  }
  Expected<std::optional<Message>> on_hello(const Hello& hello);
  Expected<std::optional<Message>> on_challenge(const Challenge& challenge);
  Expected<std::optional<Message>> on_proof(const Proof& proof);
  Expected<std::optional<Message>> on_welcome(const Welcome& welcome);
  Bytes mac(std::string_view role, std::string_view key) const;

  Type awaiting_;
  Keys keys_;
  Introduction self_;
  std::uint64_t connection_;
  Hello hello_;
  Challenge challenge_;
  std::optional<PeerIdentity> party_;
};

}  // namespace railio::control
