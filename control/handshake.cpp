#include "control/handshake.h"

#include <fmt/core.h>

#include <algorithm>

#include "engine/base/errors.h"
#include "railio/limits.h"

namespace railio::control {
namespace {

constexpr std::string_view protocol_name = "railio";
constexpr std::size_t nonce_bytes = 16;

tl::unexpected<Fault> not_railio() {
  return fault(Reason::malformed, "the other end does not speak railio's protocol");
}

Expected<void> check_features(const Introduction& dialler, const Introduction& listener) {
  const std::uint64_t missing = (dialler.required_features & ~listener.features) |
                                (listener.required_features & ~dialler.features);
  if (missing == 0) return {};
  return fault(Reason::unsupported,
               fmt::format("one end needs the protocol features {:#x}, which the other lacks; "
                           "upgrade the older one",
                           missing));
}

}  // namespace

Fault fault_of(const Refusal& refusal) {
  const auto reason = static_cast<Reason>(refusal.reason);
  const bool known = reason >= Reason::malformed && reason <= Reason::exhausted;
  return {known ? reason : Reason::malformed, refusal.text.substr(0, 512)};
}

Handshake::Handshake(Type first, Keys keys, Introduction self, std::uint64_t connection)
    : awaiting_(first), keys_(std::move(keys)), self_(std::move(self)), connection_(connection) {}

Handshake Handshake::dialler(Keys keys, Introduction self, std::uint64_t incarnation,
                             std::uint64_t joins, const Random& random) {
  Handshake handshake(Challenge::type, std::move(keys), std::move(self), joins);
  handshake.hello_ = {std::string(protocol_name), protocol_version, protocol_version, incarnation,
                      random_bytes(random, nonce_bytes)};
  return handshake;
}

Handshake Handshake::listener(Keys keys, Introduction self, std::uint64_t connection,
                              const Random& random) {
  Handshake handshake(Hello::type, std::move(keys), std::move(self), connection);
  handshake.challenge_.nonce = random_bytes(random, nonce_bytes);
  return handshake;
}

Expected<std::optional<Message>> Handshake::receive(const Message& message) {
  if (const auto* refusal = std::get_if<Refusal>(&message))
    return tl::unexpected(fault_of(*refusal));
  if (const auto* hello = if_awaited<Hello>(message)) return on_hello(*hello);
  if (const auto* challenge = if_awaited<Challenge>(message)) return on_challenge(*challenge);
  if (const auto* proof = if_awaited<Proof>(message)) return on_proof(*proof);
  if (const auto* welcome = if_awaited<Welcome>(message)) return on_welcome(*welcome);
  return not_railio();
}

Expected<std::optional<Message>> Handshake::on_hello(const Hello& hello) {
  if (hello.protocol != protocol_name || hello.nonce.size() != nonce_bytes) return not_railio();
  challenge_.version = protocol_version;
  if (hello.newest < protocol_version || hello.oldest > protocol_version) {
    return fault(Reason::unsupported,
                 fmt::format("the dialler speaks protocol version {}, and the listener version {}; "
                             "upgrade the older one",
                             hello.newest, protocol_version));
  }
  if (hello.incarnation != 0 && hello.incarnation != self_.incarnation) {
    return fault(Reason::stale,
                 "another engine, or a restart of it, listens there now; get a fresh endpoint or "
                 "descriptor");
  }
  hello_ = hello;
  awaiting_ = Proof::type;
  return challenge_;
}

Expected<std::optional<Message>> Handshake::on_challenge(const Challenge& challenge) {
  if (challenge.version != protocol_version || challenge.nonce.size() != nonce_bytes)
    return not_railio();
  challenge_ = challenge;
  awaiting_ = Welcome::type;
  Proof proof{mac("dialler", keys_.front()), self_, connection_};
  for (const std::string& old : std::span(keys_).subspan(1))
    proof.old_macs.push_back(mac("dialler", old));
  return proof;
}

Expected<std::optional<Message>> Handshake::on_proof(const Proof& proof) {
  if (proof.old_macs.size() > limits::old_secrets) return not_railio();
  const auto shared = std::ranges::find_if(keys_, [&](const std::string& key) {
    const auto proves = std::bind_front(same_proof, mac("dialler", key));
    return proves(proof.mac) || std::ranges::any_of(proof.old_macs, proves);
  });
  if (shared == keys_.end()) {
    return fault(Reason::denied,
                 "wrong key; use the engine's whole endpoint, or the same secret (RAILIO_SECRET) "
                 "on both sides");
  }
  RAILIO_TRY(check_features(proof.dialler, self_));
  party_ = PeerIdentity{proof.dialler, proof.joins};
  return Welcome{mac("listener", *shared), self_, connection_};
}

Expected<std::optional<Message>> Handshake::on_welcome(const Welcome& welcome) {
  const auto is_proved = [&](auto& key) { return same_proof(welcome.mac, mac("listener", key)); };
  if (std::ranges::none_of(keys_, is_proved))
    return fault(Reason::denied, "the listener does not hold the key");
  if (hello_.incarnation != 0 && hello_.incarnation != welcome.listener.incarnation)
    return not_railio();
  party_ = PeerIdentity{welcome.listener, welcome.connection};
  return std::nullopt;
}

// The role keeps one end's proof from serving as the other's. Only values go in, not their
// encoding, so that ends which know different fields still agree.
Bytes Handshake::mac(std::string_view role, std::string_view key) const {
  const std::string text = fmt::format("railio {} {} {} {} {} ", role, hello_.oldest, hello_.newest,
                                       challenge_.version, hello_.incarnation);
  const ByteView head = std::as_bytes(std::span(text));
  Bytes transcript(head.begin(), head.end());
  transcript.insert(transcript.end(), hello_.nonce.begin(), hello_.nonce.end());
  transcript.insert(transcript.end(), challenge_.nonce.begin(), challenge_.nonce.end());
  return hmac_sha256(key, transcript);
}

}  // namespace railio::control
