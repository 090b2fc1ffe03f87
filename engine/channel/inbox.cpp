#include "engine/channel/mailboxes.h"

namespace railio::detail {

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
  if (after.fault == nullptr && end_ && consumer_.arrived() >= *end_) {
    after.fault = "EndChannel.end is not the end of a message";
  }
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
