#pragma once

#include "control/framing.h"
#include "control/handshake.h"
#include "tests/support/check.h"

namespace railio::test {

/// A connection to an engine's port that says whatever the test tells it to.
class RawClient {
 public:
  explicit RawClient(const IOEngine& engine)
      : endpoint_(control::parse_endpoint(engine.endpoint()).value()),
        stream_(control::socket_network()->dial(endpoint_.address).value()) {}

  void write(ByteView bytes) {
    REQUIRE(eventually([&] {
      const iovec rest{const_cast<std::byte*>(bytes.data()), bytes.size()};
      bytes = bytes.subspan(stream_->write({&rest, 1}).value_or(bytes.size()));
      return bytes.empty();
    }));
  }

  /// Fewer than `size` bytes if the engine hangs up.
  Bytes read(std::size_t size) {
    Bytes bytes(size);
    std::size_t got = 0;
    REQUIRE(eventually([&] {
      while (got < size) {
        const iovec rest{bytes.data() + got, size - got};
        const auto count = stream_->read({&rest, 1});
        if (!count || *count == 0) return !count;
        got += *count;
      }
      return true;
    }));
    bytes.resize(got);
    return bytes;
  }

  bool is_hung_up() { return read(1 << 16).size() < 1 << 16; }

  static Bytes framed(const control::Message& message) {
    Bytes bytes(4);
    encode(message, bytes);
    for (std::size_t i = 0; i < 4; ++i)
      bytes[i] = static_cast<std::byte>((bytes.size() - 4) >> (8 * i));
    return bytes;
  }

  control::Message ask(const control::Message& message) {
    write(framed(message));
    return receive();
  }

  /// The next message that is no heartbeat.
  control::Message receive() {
    std::size_t length = 0;
    const Bytes prefix = read(4);
    for (std::size_t i = 0; i < prefix.size(); ++i)
      length |= static_cast<std::size_t>(prefix[i]) << (8 * i);
    const control::Message message = control::decode(read(length)).value();
    return std::holds_alternative<control::Heartbeat>(message) ? receive() : message;
  }

  /// Proves the key, and gives the engine's number for this connection.
  std::uint64_t log_in(std::uint64_t joins = 0) {
    auto handshake =
        control::Handshake::dialler({endpoint_.key}, {"raw", 99, 1 << 20, true, {}},
                                    endpoint_.incarnation, joins, control::system_random());
    const auto proof = handshake.receive(ask(handshake.hello())).value();
    const auto welcome = std::get<control::Welcome>(ask(proof.value_or(control::Goodbye())));
    if (joins == 0) REQUIRE(std::holds_alternative<control::Begun>(ask(control::Begin{1})));
    return welcome.connection;
  }

 private:
  control::Endpoint endpoint_;
  std::unique_ptr<control::Stream> stream_;
};

}  // namespace railio::test
