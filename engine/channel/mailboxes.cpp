#include "engine/channel/mailboxes.h"

namespace railio::detail {

Result<bool> Outbox::admit(std::size_t size, PostUnlockActions& after) {
  if (!stopped_ && !reserved_ && !held_ && producer_.has_room(size)) [[likely]] {
    if (std::exchange(refused_, std::nullopt)) flag_.set(true);
    return true;
  }
  if (stopped_) return fail(*stopped_);
  after.fault = producer_.fault();
  if (after.fault != nullptr) return protocol_error(after.fault);
  if (reserved_ && reserver_ == std::this_thread::get_id()) {
    return fail(ErrorCode::invalid_argument,
                "this thread has a reservation; commit or drop it first");
  }
  refused_ = size;
  update_flag();
  return false;
}

Result<std::size_t> Outbox::send(std::span<const ByteView> messages, PostUnlockActions& after) {
  const LightLock lock(mutex_);
  std::size_t sent = 0;
  for (const ByteView message : messages) {
    const Result<bool> admitted = admit(message.size(), after);
    if (sent == 0) RAILIO_TRY(admitted);
    if (!admitted || !*admitted) break;
    producer_.add(message);
    ++sent;
  }
  after.wake_other_end = sent > 0 && producer_.publish();
  return sent;
}

Result<std::byte*> Outbox::reserve(std::size_t size, PostUnlockActions& after) {
  const LightLock lock(mutex_);
  RAILIO_TRY_GET(admitted, admit(size, after));
  if (!admitted) return nullptr;
  reserved_ = size;
  reserver_ = std::this_thread::get_id();
  return producer_.place(size);
}

Status Outbox::commit(std::optional<std::size_t> size, PostUnlockActions& after) {
  const LightLock lock(mutex_);
  const std::size_t placed = *std::exchange(reserved_, std::nullopt);
  if (size && !stopped_ && !held_) {
    producer_.commit(placed, *size);
    after.wake_other_end = producer_.publish();
  }
  after.wake_callers = std::exchange(reservation_awaited_, false);
  if (after.wake_callers) update_flag();
  if (size && held_ && !stopped_) {
    return fail(ErrorCode::timeout,
                "nothing was sent, since an abandoned write to that peer is not fenced yet");
  }
  return to_status(stopped_);
}

bool Outbox::may_send(std::size_t size) {
  if (stopped_) return true;
  reservation_awaited_ |= reserved_.has_value();
  return !reserved_ && !held_ && (producer_.await_room(size) || producer_.fault() != nullptr);
}

bool Outbox::await(std::size_t size) {
  const LightLock lock(mutex_);
  return may_send(size);
}

void Outbox::hold(bool held) {
  const LightLock lock(mutex_);
  held_ = held;
  update_flag();
}

std::uint64_t Outbox::stop(const Error& why) {
  const LightLock lock(mutex_);
  if (!stopped_) stopped_ = why;
  flag_.set(true);
  return producer_.committed();
}

void Outbox::close_fd() {
  const LightLock lock(mutex_);
  flag_.close();
}

Result<Inbox::Taken> Inbox::take(std::span<Record> into, PostUnlockActions& after) {
  const LightLock lock(mutex_);
  RAILIO_TRY(to_status(closed_));
  std::size_t count = 0;
  for (bool more = consumer_.ready_with_backoff(); more;
       more = count < into.size() && consumer_.is_known()) {
    into[count++] = consumer_.take();
  }
  lent_ += count;
  return result_of(count, after);
}

Result<Inbox::Taken> Inbox::read(std::span<std::byte> into, PostUnlockActions& after) {
  const LightLock lock(mutex_);
  RAILIO_TRY(to_status(closed_));
  const std::size_t count = consumer_.read(into);
  after.wake_other_end = consumer_.publish();
  return result_of(count, after);
}

Result<Inbox::Taken> Inbox::result_of(std::size_t count, PostUnlockActions& after) {
  update_flag();
  if (count > 0) return Taken{count};
  if (expects_more()) return Taken{};
  // The last bytes may have come since the caller looked.
  if (consumer_.ready()) return Taken{};
  if (end_ == consumer_.taken()) return Taken{.is_end = true};
  after.fault = consumer_.fault();
  if (after.fault == nullptr && end_ && consumer_.arrived() >= *end_)
    after.fault = "EndChannel.end is not the end of a message";
  if (after.fault != nullptr) return protocol_error(after.fault);
  return to_status(failure_).map([] { return Taken{}; });
}

void Inbox::set_owner(const std::shared_ptr<void>& owner) {
  const LightLock lock(mutex_);
  owner_ = owner;
}

void Inbox::keep_owner_while_lent() {
  const LightLock lock(mutex_);
  if (lent_ > 0) kept_ = owner_.lock();
}

bool Inbox::is_ready() {
  return closed_ || failure_ || consumer_.await() || consumer_.fault() != nullptr ||
         (end_ && consumer_.arrived() >= *end_);
}

bool Inbox::await() {
  const LightLock lock(mutex_);
  return is_ready();
}

void Inbox::end_at(std::uint64_t position) {
  const LightLock lock(mutex_);
  end_ = position;
  update_flag();
}

void Inbox::fail(const Error& why) {
  const LightLock lock(mutex_);
  failure_ = why;
  flag_.set(true);
}

void Inbox::close(const Error& why) {
  const LightLock lock(mutex_);
  if (!closed_) closed_ = why;
  flag_.close();
}

}  // namespace railio::detail
