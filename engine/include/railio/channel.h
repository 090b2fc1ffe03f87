#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "railio/completion.h"
#include "railio/export.h"
#include "railio/limits.h"
#include "railio/types.h"

namespace railio {

namespace detail {
struct ChannelHandle;
struct ChannelUse;
struct ListenerHandle;
}  // namespace detail

/// What the side that opens a channel asks for. The listener may grant less.
struct ChannelOptions {
  /// Of each direction, from 4 KiB to 1 GiB. By default 1 MiB, or twice `max_message` if that is
  /// more.
  std::optional<std::size_t> ring_bytes{};
  /// At most half the ring, which is the default.
  std::optional<std::size_t> max_message{};
  /// For the set-up. It defaults to the option `connect_timeout`.
  std::optional<Seconds> timeout{};
};

struct ListenerOptions {
  /// The most that it grants.
  std::size_t ring_bytes = limits::most_ring_bytes;
  std::size_t max_message = limits::most_ring_bytes / 2;
  /// Channels that are opening or wait to be accepted. Further ones are refused.
  std::size_t backlog = 128;
};

/// A message, in place in the ring. The sender gets its room back once it and all earlier ones are
/// released; dropping it releases it. Until then its bytes stay, even after the channel has closed.
class RAILIO_API Message {
 public:
  /// Empty once it is released. It starts on an 8-byte boundary.
  ByteView data() const { return data_; }
  std::size_t size() const { return data_.size(); }
  /// A second release is the error `invalid_argument`.
  Status release();

  Message(Message&& other) noexcept
      : use_(std::exchange(other.use_, nullptr)),
        data_(std::exchange(other.data_, {})),
        number_(other.number_) {}
  Message& operator=(Message&& other) noexcept {
    Message taken(std::move(other));
    std::swap(use_, taken.use_);
    std::swap(data_, taken.data_);
    std::swap(number_, taken.number_);
    return *this;
  }
  ~Message() {
    if (use_ != nullptr) give_back();
  }

 private:
  friend struct detail::Handles;
  Message(const detail::ChannelUse* use, ByteView data, std::uint64_t number)
      : use_(use), data_(data), number_(number) {}
  void give_back() const noexcept;

  /// It lasts while any message is held.
  const detail::ChannelUse* use_ = nullptr;
  ByteView data_;
  std::uint64_t number_ = 0;
};

/// Room in the ring for the next message, to be filled in place. Other sends wait until it is
/// committed or dropped, and dropping it sends nothing.
class RAILIO_API Reservation {
 public:
  /// Empty once it is committed. It starts on an 8-byte boundary.
  std::span<std::byte> data() const { return data_; }
  /// Sends the first `size` bytes, or all of them.
  Status commit(std::size_t size);
  Status commit() { return commit(data_.size()); }

  Reservation(Reservation&& other) noexcept { swap(other); }
  Reservation& operator=(Reservation&& other) noexcept {
    Reservation(std::move(other)).swap(*this);
    return *this;
  }
  ~Reservation();

 private:
  friend struct detail::Handles;
  Reservation(std::shared_ptr<detail::ChannelUse> use, std::span<std::byte> data)
      : use_(std::move(use)), data_(data) {}
  void swap(Reservation& other) noexcept {
    use_.swap(other.use_);
    std::swap(data_, other.data_);
  }

  std::shared_ptr<detail::ChannelUse> use_;
  std::span<std::byte> data_;
};

/// Ordered, flow-controlled messages to and from one peer. Each arrives once, even if a rail fails.
///
/// A `timeout` of 0 never waits. A call that finds no credit or no message in time gives the error
/// `timeout`, and has done nothing. Once either side has closed, sending gives `closed`; a dead
/// peer gives `peer_lost`, after the messages that had arrived.
///
/// Copies refer to the same channel, and dropping the last is close_async().
class RAILIO_API Channel {
 public:
  const std::string& name() const;
  const std::string& peer_name() const;
  std::uint64_t peer_id() const;
  /// As the two sides agreed.
  std::size_t ring_bytes() const;
  std::size_t max_message() const;
  /// As of now: a channel that loses all its rails moves to the next backend, and back.
  std::string backend() const;

  /// Returns once the message is in the ring. One over max_message() is refused.
  Status send(ByteView data, Seconds timeout = forever) const;
  /// How many were sent: all, unless time ran out or the channel ended after the first.
  Result<std::size_t> send_batch(std::span<const ByteView> messages,
                                 Seconds timeout = forever) const;
  Result<Reservation> reserve(std::size_t size, Seconds timeout = forever) const;

  /// The next message, or none once the peer has stopped sending and all have been taken.
  Result<std::optional<Message>> recv(Seconds timeout = forever) const;
  /// Waits for one, and adds to `into` up to `most` that have arrived. 0 is the end, as for recv().
  Result<std::size_t> recv_batch(std::vector<Message>& into, std::size_t most,
                                 Seconds timeout = forever) const;

  /// The channel as a stream of bytes. It takes any size, and counts as send_batch() does.
  Result<std::size_t> write(ByteView data, Seconds timeout = forever) const;
  /// Waits for one byte, and copies what has arrived. 0 is the end, unless `into` is empty.
  Result<std::size_t> read(std::span<std::byte> into, Seconds timeout = forever) const;

  /// Readable while recv() would not wait. The channel owns it, and closing the channel closes it:
  /// it is -1 from then on.
  int fileno() const;
  /// The same for sending: readable unless the last send that found no credit would still find
  /// none.
  int send_fileno() const;

  /// Half-close: the peer gets what was sent and then the end, and may go on sending.
  void close_send() const;
  /// Stops both directions, and waits until all that was sent is in the peer's ring. The error says
  /// why some of it may not be.
  Status close() const;
  Completion close_async() const;

  Channel(const Channel&) = default;
  Channel& operator=(const Channel&) = default;
  ~Channel() = default;

 private:
  friend struct detail::Handles;
  explicit Channel(std::shared_ptr<detail::ChannelHandle> handle) : handle_(std::move(handle)) {}

  std::shared_ptr<detail::ChannelHandle> handle_;
};

/// Takes the channels that peers open under one name. Copies refer to the same listener, and
/// dropping the last closes it.
class RAILIO_API Listener {
 public:
  const std::string& name() const;
  /// The oldest that waits. Its peer may have sent on it already.
  Result<Channel> accept(Seconds timeout = forever) const;
  /// Readable while accept() would not wait. It is -1 once the listener has closed.
  int fileno() const;
  /// Frees the name, and ends the channels that were not accepted. The others go on.
  void close() const;

  Listener(const Listener&) = default;
  Listener& operator=(const Listener&) = default;
  ~Listener() = default;

 private:
  friend struct detail::Handles;
  explicit Listener(std::shared_ptr<detail::ListenerHandle> handle) : handle_(std::move(handle)) {}

  std::shared_ptr<detail::ListenerHandle> handle_;
};

}  // namespace railio
