#pragma once

#include "tests/support/bed.h"

namespace railio::test {

/// Two engines, with a channel from one to the other.
struct Joined {
  Joined(const IOEngine& from, const IOEngine& to, ChannelOptions options)
      : dialler(from),
        acceptor(to),
        listener(must(acceptor.listen("tokens"))),
        peer(must(dialler.connect(acceptor.endpoint(), patience))),
        near(must(peer.channel("tokens", with_patience(options)))),
        far(must(listener.accept(patience))) {}
  explicit Joined(Bed& bed, ChannelOptions options = {}, const Options& both = {})
      : Joined(bed.engine(Bed::Role::initiator, both), bed.engine(Bed::Role::target, both),
               options) {}

  static ChannelOptions with_patience(ChannelOptions options) {
    options.timeout = patience;
    return options;
  }

  IOEngine dialler;
  IOEngine acceptor;
  Listener listener;
  Peer peer;
  Channel near;
  Channel far;
};

inline Message next_message(const Channel& channel) { return must(channel.recv(patience)).value(); }

/// The next message as text, "the end", or the error.
inline std::string next_text(const Channel& channel, Seconds timeout = patience) {
  const auto message = channel.recv(timeout);
  if (!message) return describe(message);
  return *message ? std::string(as_text((*message)->data())) : "the end";
}

/// Sends this until there is no credit, and says how often.
inline std::size_t fill(const Channel& channel, ByteView message) {
  std::size_t count = 0;
  while (channel.send(message, Seconds(0))) ++count;
  return count;
}

}  // namespace railio::test
