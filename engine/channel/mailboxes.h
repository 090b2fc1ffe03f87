#pragma once

#include <mutex>
#include <optional>
#include <thread>

#include "engine/base/ready_flag.h"
#include "engine/ring/ring_ends.h"

/// The two directions of a channel, as callers use them. Each has a lock of its own, so that a
/// message never needs the engine's. That one may be held while these are taken, and not the
/// reverse.
namespace railio::detail {

/// What a caller has to do after it has let go of a mailbox's lock.
struct Aftermath {
  bool ring_bell = false;
  /// Other callers may be waiting for what it has just done.
  bool wake_callers = false;
  /// The peer has broken the protocol in this way.
  const char* fault = nullptr;
};

/// A call that gives none, 0 or false would have had to wait.
class Outbox {
 public:
  explicit Outbox(const RingPair& rings) : producer_(rings) {}

  /// As many of the first messages as there is credit for. None is over the limit.
  Result<std::size_t> send(std::span<const ByteView> messages, Aftermath& after);
  /// The same for bytes, which are not empty.
  Result<std::size_t> write(ByteView bytes, Aftermath& after);
  Result<std::byte*> reserve(std::size_t size, Aftermath& after);
  /// Ends the reservation, and sends `size` bytes of it if that is given.
  Status commit(std::optional<std::size_t> size, Aftermath& after);

  std::size_t piece_of(std::size_t bytes) const { return producer_.piece_of(bytes); }
  /// Whether a send of this size would return. If not, the bell will ring when it would.
  bool await(std::size_t size);

  /// The first reason stays. Gives the position at which its messages end.
  std::uint64_t stop(const Error& why);
  int fd();
  void refresh_fd();
  void close_fd();

 private:
  Result<bool> admit(std::size_t size, Aftermath& after);
  bool is_ready(std::size_t size);

  std::mutex mutex_;
  Producer producer_;
  std::optional<Error> stopped_;
  std::optional<std::size_t> reserved_;
  std::thread::id reserver_;
  bool reservation_awaited_ = false;
  /// The size of the last send, if it was refused.
  std::optional<std::size_t> refused_;
  ReadyFlag flag_;
};

class Inbox {
 public:
  using Record = Consumer::Record;
  /// What a call has taken. With neither, it would have had to wait.
  struct Taken {
    std::size_t count = 0;
    bool is_end = false;

    explicit operator bool() const { return count > 0 || is_end; }
  };

  explicit Inbox(const RingPair& rings) : consumer_(rings) {}

  // `into` is not empty.
  Result<Taken> take(std::span<Record> into, Aftermath& after);
  Result<Taken> read(std::span<std::byte> into, Aftermath& after);
  void release(std::uint64_t number, Aftermath& after);

  /// Whether take() would return. If not, the bell will ring when it may.
  bool await();

  /// The peer's messages end at this position.
  void end_at(std::uint64_t position);
  /// Nothing more will arrive. Unless the end has, callers get this after the last message.
  void fail(const Error& why);
  /// Callers get this from now on, and the descriptor is closed.
  void close(const Error& why);
  int fd();
  void refresh_fd();

 private:
  Result<Taken> conclude(std::size_t count, Aftermath& after);
  bool is_ready();

  std::mutex mutex_;
  Consumer consumer_;
  std::optional<std::uint64_t> end_;
  std::optional<Error> failure_;
  std::optional<Error> closed_;
  ReadyFlag flag_;
};

}  // namespace railio::detail
