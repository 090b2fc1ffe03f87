#pragma once

#include <mutex>

#include "engine/base/errors.h"
#include "engine/base/light_mutex.h"
#include "engine/base/ready_flag.h"
#include "engine/ring/ring_ends.h"

/// The two directions of a channel, as callers use them. Each has a lock of its own, so that a
/// message never needs the engine's. That one may be held while these are taken, and not the
/// reverse.
namespace railio::detail {

/// What a caller has to do after it has let go of a mailbox's lock.
struct PostUnlockActions {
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

  enum class Quick : std::uint8_t { declined, sent, sent_and_ring };
  /// The usual case of send(), in the fewest instructions. It declines any other.
  Quick send_quickly(ByteView message) {
    const std::lock_guard lock(mutex_);
    if (stopped_ || reserved_ || refused_ || held_ || !producer_.has_room(message.size()))
      return Quick::declined;
    producer_.add(message);
    return producer_.publish() ? Quick::sent_and_ring : Quick::sent;
  }

  /// As many of the first messages as there is credit for. None is over the limit.
  Result<std::size_t> send(std::span<const ByteView> messages, PostUnlockActions& after);
  /// The same for bytes, which are not empty.
  Result<std::size_t> write(ByteView bytes, PostUnlockActions& after);
  Result<std::byte*> reserve(std::size_t size, PostUnlockActions& after);
  /// Ends the reservation, and sends `size` bytes of it if that is given.
  Status commit(std::optional<std::size_t> size, PostUnlockActions& after);

  std::size_t piece_of(std::size_t bytes) const { return producer_.piece_of(bytes); }
  /// Whether a send of this size would return. If not, the bell will ring when it would.
  bool await(std::size_t size);

  /// While it is held, sends wait as they do for credit.
  void hold(bool held);
  /// The first reason stays. Gives the position at which its messages end.
  std::uint64_t stop(const Error& why);
  int fd();
  void refresh_fd();
  void close_fd();

 private:
  Result<bool> admit(std::size_t size, PostUnlockActions& after);
  bool is_ready(std::size_t size);
  void update_flag() {
    if (flag_.is_open()) flag_.set(!refused_ || is_ready(*refused_));
  }

  LightMutex mutex_;
  Producer producer_;
  std::optional<Error> stopped_;
  std::optional<std::size_t> reserved_;
  std::thread::id reserver_;
  bool reservation_awaited_ = false;
  bool held_ = false;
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

  /// The usual cases of take(), in the fewest instructions. Gives what `lend` does with a record,
  /// what `none` does if take() would have to wait, and otherwise what `declined` does.
  template <class Lend, class None, class Declined>
  auto take_quickly(Lend lend, None none, Declined declined) {
    std::unique_lock lock(mutex_);
    const bool is_plain = !closed_ && !flag_.is_open();
    if (is_plain && consumer_.ready_after_lingering()) [[likely]] {
      ++lent_;
      return lend(consumer_.take());
    }
    const bool is_empty = is_plain && may_go_on();
    lock.unlock();
    return is_empty ? none() : declined();
  }

  // `into` is not empty.
  Result<Taken> take(std::span<Record> into, PostUnlockActions& after);
  Result<Taken> read(std::span<std::byte> into, PostUnlockActions& after);
  /// Says whether to ring the bell. The caller may need the owner no longer than it holds `kept`.
  bool release(std::uint64_t number, std::shared_ptr<void>& kept) {
    const std::lock_guard lock(mutex_);
    consumer_.release(number);
    const bool ring = consumer_.publish();
    if (ring) kept = owner_.lock();
    if (--lent_ == 0 && kept_) [[unlikely]]
      kept = std::move(kept_);
    return ring;
  }
  /// What a message needs in order to be released. It is given before the first is lent.
  void set_owner(const std::shared_ptr<void>& owner);
  /// For when nothing more will be lent. It spares each message a count of references.
  void keep_owner_while_lent();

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
  Result<Taken> conclude(std::size_t count, PostUnlockActions& after);
  bool may_go_on() const { return !end_ && !failure_ && consumer_.fault() == nullptr; }
  bool is_ready();
  void update_flag() {
    if (flag_.is_open()) flag_.set(is_ready());
  }

  LightMutex mutex_;
  Consumer consumer_;
  /// Messages that callers hold.
  std::size_t lent_ = 0;
  std::weak_ptr<void> owner_;
  std::shared_ptr<void> kept_;
  std::optional<std::uint64_t> end_;
  std::optional<Error> failure_;
  std::optional<Error> closed_;
  ReadyFlag flag_;
};

}  // namespace railio::detail
