#pragma once

#include <memory>
#include <optional>

#include "control/messages.h"
#include "control/network.h"

namespace railio::control {

/// The encoded message with its length prefix, or nothing if it exceeds `message_bytes`.
std::optional<Bytes> frame(const Message& message);

/// Length-prefixed messages over a stream, with bounded buffers. Never blocks.
class FramedStream {
 public:
  /// Bounds the memory that an unauthenticated connection can use.
  static constexpr std::size_t handshake_message_bytes = 64 << 10;
  static constexpr std::size_t message_bytes = 32 << 20;
  static constexpr std::size_t backlog_bytes = 64 << 20;

  explicit FramedStream(std::unique_ptr<Stream> stream) : stream_(std::move(stream)) {}

  /// Queues the message and sends what it can. False if it is too long, or the backlog is full.
  [[nodiscard]] bool send(const Message& message);
  /// Queues and sends the result of frame(), without checking the backlog limit.
  void send_framed(ByteView framed);
  void flush();
  std::size_t backlog() const { return out_.size() - sent_; }
  /// An activity counter. It increases when bytes arrive, or a blocked send makes progress.
  std::uint64_t activity_count() const { return activity_count_; }

  /// The next whole message of at most `limit` bytes, if one has arrived. A send error is reported
  /// here, after the messages that arrived before it.
  Expected<std::optional<Message>> receive(std::size_t limit);

  int fd() const { return stream_->fd(); }
  std::string local_host() const { return stream_->local_host(); }
  /// Null if bytes are buffered in either direction.
  std::unique_ptr<Stream> release();

 private:
  /// False if nothing more has arrived.
  Expected<bool> fill();

  std::unique_ptr<Stream> stream_;
  Bytes in_;
  std::size_t parsed_ = 0;
  Bytes out_;
  std::size_t sent_ = 0;
  bool blocked_ = false;
  std::uint64_t activity_count_ = 0;
  std::optional<Fault> send_fault_;
};

}  // namespace railio::control
