#pragma once

#include "engine/base/errors.h"
#include "engine/base/mutex.h"
#include "engine/ring/ring_ends.h"
#include "engine/runtime/ready_flag.h"

/// The two directions of a channel, as callers use them.
namespace railio::detail {

/// What a caller has to do after it has let go of a mailbox's lock.
struct PostUnlockActions {
  /// The other end of the ring: the peer in shared memory, and otherwise the lane's driver.
  bool wake_other_end = false;
  /// Other callers may be waiting for what it has just done.
  bool wake_callers = false;
  /// The peer has broken the protocol in this way.
  const char* fault = nullptr;
};

/// Each direction has its own lock, so that a message never needs the engine's. The engine's lock
/// may be held while this one is taken, but not the reverse.
class Mailbox {
 public:
  /// Readable while a call would not have to wait.
  int fd() {
    const LightLock lock(mutex_);
    const int fd = flag_.open();
    update_flag();
    return fd;
  }
  void refresh_fd() {
    const LightLock lock(mutex_);
    update_flag();
  }

 protected:
  ~Mailbox() = default;

  virtual bool is_ready() RAILIO_REQUIRES(mutex_) = 0;
  void update_flag() RAILIO_REQUIRES(mutex_) {
    if (flag_.is_open()) flag_.set(is_ready());
  }

  LightMutex mutex_;
  ReadyFlag flag_ RAILIO_GUARDED_BY(mutex_);
};

/// A call that gives none, 0 or false would have had to wait.
class Outbox final : public Mailbox {
 public:
  explicit Outbox(const RingPair& rings) : producer_(rings) {}

  enum class Quick : std::uint8_t { declined, sent, sent_must_wake };
  /// The usual case of send(), in the fewest instructions. It declines any other.
  Quick send_quickly(ByteView message) {
    const LightLock lock(mutex_);
    if (stopped_ || reserved_ || refused_ || held_ || !producer_.has_room(message.size()))
      return Quick::declined;
    producer_.add(message);
    return producer_.publish() ? Quick::sent_must_wake : Quick::sent;
  }

  /// As many of the first messages as there is credit for. None is over the limit.
  Result<std::size_t> send(std::span<const ByteView> messages, PostUnlockActions& after);
  Result<std::byte*> reserve(std::size_t size, PostUnlockActions& after);
  /// Ends the reservation, and sends `size` bytes of it if that is given.
  Status commit(std::optional<std::size_t> size, PostUnlockActions& after);

  /// Whether a send of this size would return. If not, it asks to be woken when it would.
  bool await(std::size_t size);

  /// While it is held, sends wait as they do for credit.
  void hold(bool held);
  /// The first reason stays. Gives the position at which its messages end.
  std::uint64_t stop(const Error& why);
  void close_fd();

 private:
  Result<bool> admit(std::size_t size, PostUnlockActions& after) RAILIO_REQUIRES(mutex_);
  bool may_send(std::size_t size) RAILIO_REQUIRES(mutex_);
  bool is_ready() override RAILIO_REQUIRES(mutex_) { return !refused_ || may_send(*refused_); }

  Producer producer_ RAILIO_GUARDED_BY(mutex_);
  std::optional<Error> stopped_ RAILIO_GUARDED_BY(mutex_);
  std::optional<std::size_t> reserved_ RAILIO_GUARDED_BY(mutex_);
  std::thread::id reserver_ RAILIO_GUARDED_BY(mutex_);
  bool reservation_awaited_ RAILIO_GUARDED_BY(mutex_) = false;
  bool held_ RAILIO_GUARDED_BY(mutex_) = false;
  /// The size of the last send, if it was refused.
  std::optional<std::size_t> refused_ RAILIO_GUARDED_BY(mutex_);
};

class Inbox final : public Mailbox {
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
    bool is_empty = false;
    {
      const LightLock lock(mutex_);
      const bool is_plain = !closed_ && !flag_.is_open();
      if (is_plain && consumer_.ready_with_backoff()) [[likely]] {
        ++lent_;
        return lend(consumer_.take());
      }
      is_empty = is_plain && expects_more();
    }
    return is_empty ? none() : declined();
  }

  // `into` is not empty.
  Result<Taken> take(std::span<Record> into, PostUnlockActions& after);
  Result<Taken> read(std::span<std::byte> into, PostUnlockActions& after);
  /// Says whether to wake the writer. `kept` keeps the owner alive until the caller has done so.
  bool release(std::uint64_t number, std::shared_ptr<void>& kept) {
    const LightLock lock(mutex_);
    consumer_.release(number);
    const bool must_wake = consumer_.publish();
    if (must_wake) kept = owner_.lock();
    if (--lent_ == 0 && kept_) [[unlikely]]
      kept = std::move(kept_);
    return must_wake;
  }
  /// What a message needs in order to be released. It is given before the first is lent.
  void set_owner(const std::shared_ptr<void>& owner);
  /// Once nothing more will be lent: holds the owner until the last message is released, which
  /// spares each message a reference count.
  void keep_owner_while_lent();

  /// Whether take() would return. If not, it asks to be woken when more arrives.
  bool await();

  /// The peer's messages end at this position.
  void end_at(std::uint64_t position);
  /// Nothing more will arrive. Unless the end has, callers get this after the last message.
  void fail(const Error& why);
  /// Callers get this from now on, and the descriptor is closed.
  void close(const Error& why);

 private:
  Result<Taken> result_of(std::size_t count, PostUnlockActions& after) RAILIO_REQUIRES(mutex_);
  bool expects_more() const RAILIO_REQUIRES(mutex_) {
    return !end_ && !failure_ && consumer_.fault() == nullptr;
  }
  bool is_ready() override RAILIO_REQUIRES(mutex_);

  Consumer consumer_ RAILIO_GUARDED_BY(mutex_);
  /// Messages that callers hold.
  std::size_t lent_ RAILIO_GUARDED_BY(mutex_) = 0;
  std::weak_ptr<void> owner_ RAILIO_GUARDED_BY(mutex_);
  std::shared_ptr<void> kept_ RAILIO_GUARDED_BY(mutex_);
  std::optional<std::uint64_t> end_ RAILIO_GUARDED_BY(mutex_);
  std::optional<Error> failure_ RAILIO_GUARDED_BY(mutex_);
  std::optional<Error> closed_ RAILIO_GUARDED_BY(mutex_);
};

}  // namespace railio::detail
