#include "benchmark/stream.h"

#include <cstring>
#include <random>

#include "benchmark/protocol.h"
#include "command/common/errors.h"

namespace railio::bench {
namespace {

using Clock = std::chrono::steady_clock;

/// Each message is another window on the same random bytes, so a lost or repeated one shows.
class Pattern {
 public:
  explicit Pattern(std::uint64_t message_bytes)
      : bytes_(message_bytes + windows * step), message_bytes_(message_bytes) {
    std::mt19937 random(1);  // NOLINT(cert-msc51-cpp): both ends need the same
    for (std::byte& byte : bytes_) byte = static_cast<std::byte>(random());
  }

  ByteView next() {
    window_ = window_ + 1 == windows ? 0 : window_ + 1;
    return ByteView(bytes_).subspan(window_ * step, message_bytes_);
  }

 private:
  /// A prime, so that no ring's length is a multiple of it.
  static constexpr std::size_t windows = 1021;
  static constexpr std::size_t step = 8;

  Bytes bytes_;
  std::uint64_t message_bytes_;
  std::size_t window_ = 0;
};

/// One end of a run.
class Streamer {
 public:
  Streamer(const Channel& channel, const Stream& stream)
      : channel_(channel),
        stream_(stream),
        timeout_(stream.poll ? Seconds(0) : forever),
        outgoing_(stream.message_bytes),
        incoming_(stream.message_bytes) {}

  void send(std::uint64_t count) {
    for (; count > 0 && stream_.batch == 1; --count) {
      const ByteView message = outgoing_.next();
      while (!is_done(channel_.send(message, timeout_))) {
      }
    }
    while (count > 0) {
      views_.resize(std::min(count, stream_.batch));
      for (ByteView& view : views_) view = outgoing_.next();
      for (std::span<const ByteView> rest = views_; !rest.empty();) {
        const auto sent = channel_.send_batch(rest, timeout_);
        if (is_done(sent)) rest = rest.subspan(*sent);
      }
      count -= views_.size();
    }
  }

  /// False if the channel ends first.
  bool receive(std::uint64_t count) {
    while (count > 0 && stream_.batch == 1) {
      const auto received = channel_.recv(timeout_);
      if (!is_done(received)) continue;
      if (!*received) return false;
      check(**received);
      --count;
    }
    for (; count > 0; messages_.clear()) {
      const auto received =
          channel_.recv_batch(messages_, std::min(count, stream_.batch), timeout_);
      if (is_done(received) && *received == 0) return false;
      for (const Message& message : messages_) check(message);
      count -= messages_.size();
    }
    return true;
  }

 private:
  /// False if the call has to be made again.
  template <class T>
  static bool is_done(const Result<T>& result) {
    if (result || result.error().code == ErrorCode::timeout) return result.has_value();
    throw Failure(to_string(result.error()));
  }

  void check(const Message& message) {
    const ByteView expected = incoming_.next();
    if (message.size() != expected.size() ||
        std::memcmp(message.data().data(), expected.data(), expected.size()) != 0) {
      throw WrongByte(fmt::format("wrong byte in message {}", checked_));
    }
    ++checked_;
  }

  const Channel& channel_;
  const Stream stream_;
  const Seconds timeout_;
  Pattern outgoing_;
  Pattern incoming_;
  std::vector<ByteView> views_;
  std::vector<Message> messages_;
  std::uint64_t checked_ = 0;
};

/// The target ends each round with a status message, which is empty or the text of an error.
void await_round_status(const Channel& channel) {
  const auto status = must(channel.recv());
  if (!status) throw Failure("the target has closed the channel");
  if (status->size() > 0) throw Failure(fmt::format("the target: {}", as_text(status->data())));
}

double run_round(const Channel& channel, Streamer& streamer, const Stream& stream,
                 std::vector<double>& one_way_seconds) {
  const auto start = Clock::now();
  if (!stream.ping_pong) streamer.send(stream.messages);
  Clock::time_point last;
  for (std::uint64_t i = 0; stream.ping_pong && i < stream.messages; ++i) {
    streamer.send(1);
    // From one send to the next, so that the clock is read while the message is on its way.
    const auto now = Clock::now();
    if (i > 0) one_way_seconds.push_back(Seconds(now - last).count() / 2);
    last = now;
    if (!streamer.receive(1)) throw Failure("the target has closed the channel");
  }
  await_round_status(channel);
  return Seconds(Clock::now() - start).count();
}

}  // namespace

StreamMeasurement measure_stream(const Options& options, const std::string& endpoint,
                                 const Stream& stream, std::uint64_t ring_bytes,
                                 const Schedule& schedule) {
  // Leaves room for the request, and for an error's text.
  constexpr std::uint64_t min_max_message = 1024;
  ChannelOptions geometry{.max_message = std::max(stream.message_bytes, min_max_message)};
  if (ring_bytes != 0) geometry.ring_bytes = ring_bytes;
  const IOEngine engine = must(IOEngine::create("bench-initiator", options));
  const Channel channel = must(must(engine.connect(endpoint)).channel(stream_listener, geometry));
  must(channel.send(as_bytes(encode(stream))));
  Streamer streamer(channel, stream);
  await_round_status(channel);

  StreamMeasurement result;
  Stats before;
  for (std::uint64_t round = 0; round < schedule.warmup + schedule.rounds; ++round) {
    if (round == schedule.warmup) {
      before = engine.stats();
      result = {};
    }
    if (stream.ping_pong) result.one_way_seconds.reserve(stream.messages * schedule.rounds);
    const double seconds = run_round(channel, streamer, stream, result.one_way_seconds);
    result.round_seconds.push_back(seconds);
    if (!schedule.show_progress) continue;
    fmt::print(stderr, "{}: {:.4g} messages/s, every byte checked\n", schedule.name_of(round),
               static_cast<double>(stream.messages) / seconds);
  }
  result.backend = channel.backend();
  result.ring_bytes = channel.ring_bytes();
  result.rails = rails_since(before, engine.stats(), result.backend);
  must(channel.close());
  return result;
}

void serve_stream(const Channel& channel) {
  try {
    const Stream stream = decode_stream(must(channel.recv(Seconds(60))).value().data());
    if (stream.message_bytes > channel.max_message() || stream.batch == 0 || stream.messages == 0) {
      throw Failure(
          fmt::format("the stream request has message_bytes={}, batch={} and messages={}; "
                      "message_bytes may be at most {}, and the counts must be above 0",
                      stream.message_bytes, stream.batch, stream.messages, channel.max_message()));
    }
    Streamer streamer(channel, stream);
    for (bool more = true; more;) {
      must(channel.send({}));
      if (!stream.ping_pong) more = streamer.receive(stream.messages);
      for (std::uint64_t i = 0; stream.ping_pong && more && i < stream.messages; ++i) {
        more = streamer.receive(1);
        if (more) streamer.send(1);
      }
    }
  } catch (const std::exception& error) {
    // The initiator reads this only once it has sent its round.
    std::ignore = channel.send(as_bytes(std::string_view(error.what()).substr(0, 512)), Seconds(1));
    channel.close_send();
    while (channel.recv().value_or(std::nullopt)) {
    }
    throw;
  }
}

}  // namespace railio::bench
