#include "engine/api/handles.h"

namespace railio {

using detail::ChannelUse;
using detail::copy_of;
using detail::fail;
using detail::Handles;
using detail::Inbox;
using detail::PostUnlockActions;

namespace {

// With no workers, even a call that has no time gives the engine a step.
bool must_wait(const detail::Core& core, Seconds timeout) {
  return timeout.count() > 0 || *core.options.workers == 0;
}

/// The time that one call may wait, in all. The clock is read only if it has to wait at all.
class CallTimeout {
 public:
  CallTimeout(const ChannelUse& use, Seconds timeout) : use_(use), timeout_(timeout) {}

  /// Tries `attempt` until it gives an error or something that is not empty, or the
  /// time is up. `is_ready` says whether another try is worth it.
  template <class Attempt, class Ready>
  std::invoke_result_t<Attempt, PostUnlockActions&> retry(Attempt attempt, Ready is_ready) {
    for (unsigned tries = 0;; ++tries) {
      RAILIO_TRY(use_.core->check_not_defunct());
      PostUnlockActions after;
      auto result = attempt(after);
      use_.state->follow_up(after);
      if (!result || *result || !wait(tries, is_ready)) return result;
    }
  }

 private:
  /// False once the time is up.
  template <class Ready>
  bool wait(unsigned tries, Ready is_ready) {
    detail::Core& core = *use_.core;
    if (!must_wait(core, timeout_)) return false;
    const detail::TimePoint now = core.now();
    if (deadline_ == detail::TimePoint()) deadline_ = detail::later(now, timeout_);
    if (tries == 0) started_ = now;
    if (tries > 0 && now >= deadline_) return false;
    const bool moves_by_itself = *core.options.workers > 0 || use_.state->is_shared();
    if (moves_by_itself && now < deadline_ && now - started_ < detail::spin_of(core.options)) {
      // Each poll takes a cache line from the other end, so pause between polls.
      core.clock->pause();
      return true;
    }
    // Another caller may take what has come, so the attempt is made again in any case.
    core.wait(use_.state->callers, is_ready, deadline_);
    return true;
  }

  const ChannelUse& use_;
  const Seconds timeout_;
  detail::TimePoint deadline_{};
  detail::TimePoint started_{};
};

// Short enough to need no allocation, since callers that poll get many.
tl::unexpected<Error> no_credit() { return fail(Error{ErrorCode::timeout, "no credit"}); }
tl::unexpected<Error> no_message() { return fail(Error{ErrorCode::timeout, "no message yet"}); }

Status check_size(const ChannelUse& use, std::size_t size) {
  const std::uint64_t most = use.state->geometry().max_message;
  if (size <= most) [[likely]]
    return {};
  return fail(ErrorCode::invalid_argument,
              "{}: a message has {} bytes, and max_message is {}; nothing was sent",
              use.state->label(), size, most);
}

/// Sends the first of the messages, once there is credit, and as many more as fit. Gives the count.
Result<std::size_t> send_some(const ChannelUse& use, std::span<const ByteView> messages,
                              CallTimeout& time_left) {
  detail::Outbox& outbox = use.state->outbox();
  auto sent =
      time_left.retry([&](PostUnlockActions& after) { return outbox.send(messages, after); },
                      [&] { return outbox.await(messages.front().size()); });
  if (sent == 0U) return no_credit();
  return sent;
}

/// Gives the count of items taken, or 0 at the end of the peer's messages.
template <class Item>
Result<std::size_t> receive(const ChannelUse& use, std::span<Item> into, Seconds timeout,
                            Result<Inbox::Taken> (Inbox::*step)(std::span<Item>,
                                                                PostUnlockActions&)) {
  Inbox& inbox = use.state->inbox();
  const auto taken =
      CallTimeout(use, timeout)
          .retry([&](PostUnlockActions& after) { return (inbox.*step)(into, after); },
                 [&] { return inbox.await(); });
  RAILIO_TRY(taken);
  if (!*taken) return no_message();
  return taken->count;
}

using Received = Result<std::optional<Message>>;

Message lend(const ChannelUse& use, const Inbox::Record& record) {
  return Handles::make<Message>(&use, record.data(), record.number);
}

[[gnu::noinline]] Received receive_one(const ChannelUse& use, Seconds timeout) {
  Inbox::Record record{};
  RAILIO_TRY_GET(count, receive(use, std::span(&record, 1), timeout, &Inbox::take));
  if (count == 0) return std::nullopt;
  return lend(use, record);
}

Status end_reservation(const std::shared_ptr<ChannelUse>& use, std::optional<std::size_t> size) {
  RAILIO_TRY(use->core->check_not_defunct());
  PostUnlockActions after;
  Status committed = use->state->outbox().commit(size, after);
  use->state->follow_up(after);
  return committed;
}

}  // namespace

[[gnu::flatten]] void Message::give_back() const noexcept {
  if (use_->core->is_inherited()) return;
  std::shared_ptr<void> kept;
  detail::ChannelState& state = *use_->state;
  if (state.inbox().release(number_, kept)) state.follow_up({.wake_other_end = true});
}

Status Message::release() {
  if (use_ == nullptr)
    return fail(ErrorCode::invalid_argument, "the message has been released already");
  const Message released(std::move(*this));
  return {};
}

Status Reservation::commit(std::size_t size) {
  if (!use_) return fail(ErrorCode::invalid_argument, "the reservation has been committed already");
  if (size > data_.size()) {
    return fail(ErrorCode::invalid_argument, "{} bytes were reserved, so {} cannot be committed",
                data_.size(), size);
  }
  data_ = {};
  return end_reservation(std::exchange(use_, nullptr), size);
}

Reservation::~Reservation() {
  if (use_)
    use_->core->without_throwing([this] { std::ignore = end_reservation(use_, std::nullopt); });
}

detail::ChannelHandle::~ChannelHandle() {
  if (use->core->is_inherited()) {
    // Messages may point to it, and a child frees nothing of its parent's engine.
    std::ignore = std::make_unique<std::shared_ptr<ChannelUse>>(use).release();
    return;
  }
  if (use->state->opening.done() && !use->state->opening.error())
    use->state->inbox().keep_owner_while_lent();
  use->core->without_throwing([this] {
    use->core->enter([this] { use->state->close({ErrorCode::closed, "its handle was dropped"}); });
  });
}

const std::string& Channel::name() const { return handle_->use->state->name(); }
const std::string& Channel::peer_name() const { return handle_->use->state->peer_name(); }
std::uint64_t Channel::peer_id() const { return handle_->use->state->peer_id(); }
std::size_t Channel::ring_bytes() const { return handle_->use->state->geometry().ring_bytes; }
std::size_t Channel::max_message() const { return handle_->use->state->geometry().max_message; }

std::string Channel::backend() const {
  return handle_->use->core->query([this] { return handle_->use->state->transport().name; });
}

[[gnu::flatten]] Status Channel::send(ByteView data, Seconds timeout) const {
  using Quick = detail::Outbox::Quick;
  const auto& [core, state] = *handle_->use;
  if (!core->is_defunct() && data.size() <= state->geometry().max_message) [[likely]] {
    const Quick quick = state->outbox().send_quickly(data);
    if (quick == Quick::sent_must_wake) state->follow_up({.wake_other_end = true});
    if (quick != Quick::declined) return {};
  }
  return send_batch({&data, 1}, timeout).map([](std::size_t /*sent*/) {});
}

[[gnu::noinline]] Result<std::size_t> Channel::send_batch(std::span<const ByteView> messages,
                                                          Seconds timeout) const {
  for (const ByteView message : messages) RAILIO_TRY(check_size(*handle_->use, message.size()));
  CallTimeout time_left(*handle_->use, timeout);
  std::size_t done = 0;
  while (done < messages.size()) {
    const auto sent = send_some(*handle_->use, messages.subspan(done), time_left);
    if (!sent) return done == 0 ? copy_of(sent) : done;
    done += *sent;
  }
  return done;
}

Result<std::size_t> Channel::write(ByteView data, Seconds timeout) const {
  // Pieces are small enough for both ends to work at once.
  const std::size_t most = std::min({max_message(), ring_bytes() / 4, std::size_t{64} << 10U});
  CallTimeout time_left(*handle_->use, timeout);
  for (std::size_t done = 0; done < data.size(); done += most) {
    const ByteView piece = data.subspan(done, std::min(most, data.size() - done));
    const auto sent = send_some(*handle_->use, {&piece, 1}, time_left);
    if (!sent) return done == 0 ? copy_of(sent) : done;
  }
  return data.size();
}

Result<Reservation> Channel::reserve(std::size_t size, Seconds timeout) const {
  const ChannelUse& use = *handle_->use;
  RAILIO_TRY(check_size(use, size));
  detail::Outbox& outbox = use.state->outbox();
  const auto place =
      CallTimeout(use, timeout)
          .retry([&](PostUnlockActions& after) { return outbox.reserve(size, after); },
                 [&] { return outbox.await(size); });
  RAILIO_TRY(place);
  if (*place == nullptr) return no_credit();
  return Handles::make<Reservation>(handle_->use, std::span(*place, size));
}

[[gnu::flatten]] Received Channel::recv(Seconds timeout) const {
  const ChannelUse& use = *handle_->use;
  const auto slowly = [&] { return receive_one(use, timeout); };
  if (use.core->is_defunct()) return slowly();
  return use.state->inbox().take_quickly(
      [&](const Inbox::Record& record) { return Received(tl::in_place, lend(use, record)); },
      [&] { return must_wait(*use.core, timeout) ? slowly() : no_message(); }, slowly);
}

Result<std::size_t> Channel::recv_batch(std::vector<Message>& into, std::size_t most,
                                        Seconds timeout) const {
  if (most == 0) return fail(ErrorCode::invalid_argument, "a batch takes at least 1 message");
  std::array<Inbox::Record, 64> records;
  std::size_t done = 0;
  while (done < most) {
    const std::span some(records.data(), std::min(records.size(), most - done));
    const auto count = receive(*handle_->use, some, done == 0 ? timeout : Seconds(0), &Inbox::take);
    if (!count) return done == 0 ? copy_of(count) : done;
    for (const Inbox::Record& record : some.first(*count))
      into.push_back(lend(*handle_->use, record));
    done += *count;
    if (*count < some.size()) break;
  }
  return done;
}

Result<std::size_t> Channel::read(std::span<std::byte> into, Seconds timeout) const {
  if (into.empty()) return 0;
  return receive(*handle_->use, into, timeout, &Inbox::read);
}

int Channel::fileno() const {
  const auto& [core, state] = *handle_->use;
  return core->is_defunct() ? -1 : state->inbox().fd();
}

int Channel::send_fileno() const {
  const auto& [core, state] = *handle_->use;
  return core->is_defunct() ? -1 : state->outbox().fd();
}

void Channel::close_send() const {
  handle_->use->core->enter([this] { handle_->use->state->close_send(); });
}

Status Channel::close() const { return close_async().wait(); }

Completion Channel::close_async() const {
  const ChannelUse& use = *handle_->use;
  use.core->enter([&] { use.state->close({ErrorCode::closed, "it is closed"}); });
  return Handles::watch(use.core, use.state);
}

}  // namespace railio
