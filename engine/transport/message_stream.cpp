#include "engine/transport/message_stream.h"

#include "engine/transport/send_queue.h"

namespace railio::detail {

/// Starts each message. Both counts are of what its sender has taken in, and wrap.
struct StreamCredit {
  std::uint32_t messages = 0;
  std::uint32_t bytes = 0;
};

namespace {

/// The most that either direction holds, sent and not yet read.
constexpr std::uint32_t stream_window = 256 << 10;
constexpr std::size_t message_payload = LaneMessage::capacity - sizeof(StreamCredit);
/// One for data, one kept for credit, and one so that the ends do not answer each other's credit
/// for ever.
constexpr std::uint32_t least_messages = 3;

void move_front(std::deque<std::byte>& from, std::size_t count, std::byte* to) {
  const auto end = from.begin() + static_cast<std::ptrdiff_t>(count);
  std::copy(from.begin(), end, to);
  from.erase(from.begin(), end);
}

}  // namespace

class MessageStream::Stream final : public control::Stream {
 public:
  explicit Stream(std::shared_ptr<MessageStream> shared) : shared_(std::move(shared)) {}
  ~Stream() override {
    const MutexLock lock(shared_->mutex_);
    shared_->has_stream_ended_ = true;
  }

  control::Expected<std::size_t> write(std::span<const iovec> from) override {
    const MutexLock lock(shared_->mutex_);
    std::deque<std::byte>& outbound = shared_->outbound_;
    const std::size_t before = outbound.size();
    for (const iovec& part : from) {
      const auto* bytes = static_cast<const std::byte*>(part.iov_base);
      outbound.insert(outbound.end(), bytes,
                      bytes + std::min(part.iov_len, stream_window - outbound.size()));
    }
    return outbound.size() - before;
  }

  control::Expected<std::size_t> read(std::span<const iovec> into) override {
    const MutexLock lock(shared_->mutex_);
    if (shared_->inbound_.empty() && shared_->has_lane_ended_)
      return control::fault(control::Reason::unreachable,
                            "the lane that carried the connection has ended");
    std::size_t total = 0;
    for (const iovec& part : into) {
      const std::size_t count = std::min(part.iov_len, shared_->inbound_.size());
      move_front(shared_->inbound_, count, static_cast<std::byte*>(part.iov_base));
      total += count;
    }
    shared_->consumed_ += static_cast<std::uint32_t>(total);
    return total;
  }

  int fd() const override { return -1; }

 private:
  const std::shared_ptr<MessageStream> shared_;
};

class MessageStream::Driver final : public LaneDriver {
 public:
  Driver(std::shared_ptr<MessageStream> shared, std::unique_ptr<DirectLane> lane,
         Task on_first_bytes)
      : shared_(std::move(shared)),
        on_first_bytes_(std::move(on_first_bytes)),
        depth_(lane->limits().messages),
        queue_(std::move(lane), 0, depth_) {}
  ~Driver() override {
    const MutexLock lock(shared_->mutex_);
    shared_->has_lane_ended_ = true;
  }

  Lane& lane() override { return queue_.lane(); }

  Result<Activity> progress(TimePoint /*now*/) override {
    const Harvest& harvest = queue_.reap();
    const MutexLock lock(shared_->mutex_);
    for (const LaneMessage& message : harvest.messages) RAILIO_TRY(take(message));
    if (harvest.failure) return fail(*harvest.failure);
    while (queue_.has_room() && add_message()) {
    }
    if (queue_.chain_length() > 0) return queue_.post().map([] { return Activity::worked; });
    if (shared_->has_stream_ended_ && shared_->outbound_.empty() &&
        queue_.ledger().outstanding() == 0)
      return fail(ErrorCode::closed, "its connection has ended");
    if (!harvest.messages.empty() || !harvest.completed.empty()) return Activity::worked;
    return shared_->is_in_use_ ? Activity::waiting : Activity::idle;
  }

  void settle() override {
    if (on_first_bytes_ && has_heard_) std::exchange(on_first_bytes_, nullptr)();
  }

 private:
  Status take(const LaneMessage& message) RAILIO_REQUIRES(shared_->mutex_) {
    StreamCredit credit;
    if (message.size < sizeof credit || message.size > LaneMessage::capacity)
      return protocol_error("a lane message has an impossible length: {} bytes", message.size);
    std::memcpy(&credit, message.bytes.data(), sizeof credit);
    const ByteView payload = ByteView(message.bytes).first(message.size).subspan(sizeof credit);
    if (sent_.messages - credit.messages > sent_.messages - granted_.messages ||
        sent_.bytes - credit.bytes > sent_.bytes - granted_.bytes ||
        shared_->inbound_.size() + payload.size() > stream_window) {
      return protocol_error("a control lane's credit is wrong: {} messages, {} bytes",
                            credit.messages, credit.bytes);
    }
    granted_ = credit;
    ++reaped_;
    has_heard_ = true;
    shared_->inbound_.insert(shared_->inbound_.end(), payload.begin(), payload.end());
    return {};
  }

  /// The peer's last receive is kept for a message that gives receives back.
  bool add_message() RAILIO_REQUIRES(shared_->mutex_) {
    const std::uint32_t free_receives = depth_ - (sent_.messages - granted_.messages);
    const std::size_t room = free_receives > 1 ? stream_window - (sent_.bytes - granted_.bytes) : 0;
    const std::size_t count = std::min({shared_->outbound_.size(), message_payload, room});
    const bool owes_bytes =
        free_receives > 1 && shared_->consumed_ - told_.bytes >= stream_window / 4;
    const bool owes_receives = free_receives > 0 && reaped_ - told_.messages > depth_ / 2;
    if (count == 0 && !owes_bytes && !owes_receives) return false;
    std::array<std::byte, message_payload> payload;
    move_front(shared_->outbound_, count, payload.data());
    told_ = {reaped_, shared_->consumed_};
    queue_.add_bare_message(0, std::as_bytes(std::span(&told_, 1)), ByteView(payload).first(count));
    ++sent_.messages;
    sent_.bytes += static_cast<std::uint32_t>(count);
    return true;
  }

  const std::shared_ptr<MessageStream> shared_;
  Task on_first_bytes_;
  const std::uint32_t depth_;
  SendQueue queue_;
  StreamCredit sent_;
  /// What the peer has last told us, and what we have last told it.
  StreamCredit granted_;
  StreamCredit told_;
  std::uint32_t reaped_ = 0;
  bool has_heard_ = false;
};

Status MessageStream::check(const DirectLane& lane) {
  if (lane.limits().messages >= least_messages) return {};
  return fail(ErrorCode::unsupported, "a control lane needs {} receives at each end",
              least_messages);
}

std::unique_ptr<LaneDriver> MessageStream::make_driver(std::unique_ptr<DirectLane> lane,
                                                       Task on_first_bytes) {
  return std::make_unique<Driver>(shared_from_this(), std::move(lane), std::move(on_first_bytes));
}

void MessageStream::start_use() {
  const MutexLock lock(mutex_);
  is_in_use_ = true;
}

std::unique_ptr<control::Stream> MessageStream::make_stream() {
  return std::make_unique<Stream>(shared_from_this());
}

}  // namespace railio::detail
