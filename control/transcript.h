#pragma once

#include <cstdint>
#include <deque>

#include "control/framing.h"

namespace railio::control {

/// One end's count of a conversation that may span several connections. It keeps what it has sent
/// until the other end has it, so that each message arrives once and in order. Pure.
class Transcript {
 public:
  /// Keeps the message, and gives it as it goes on the wire. Null if it is too long, or too much is
  /// unacknowledged.
  const Bytes* add(const Message& message) {
    std::optional<Bytes> bytes = frame(message);
    if (!bytes || kept_bytes_ > FramedStream::backlog_bytes) return nullptr;
    kept_bytes_ += bytes->size();
    return &kept_.emplace_back(std::move(*bytes));
  }

  /// The other end has this many of ours. False if that cannot be.
  [[nodiscard]] bool acknowledge(std::uint64_t count) {
    if (count < acknowledged_ || count - acknowledged_ > kept_.size()) return false;
    for (; acknowledged_ < count; ++acknowledged_, kept_.pop_front())
      kept_bytes_ -= kept_.front().size();
    return true;
  }
  const std::deque<Bytes>& unacknowledged() const { return kept_; }

  /// Counts one of theirs, and says whether it is time to tell them.
  bool count(const Message& message) {
    constexpr std::uint64_t most_untold = 32;
    const auto* claimed = std::get_if<LeaseClaimed>(&message);
    const bool may_be_long = std::holds_alternative<RegionList>(message) ||
                             (claimed != nullptr && claimed->scope.size() > 1 << 16);
    return ++received_ - told_ >= most_untold || may_be_long;
  }
  std::uint64_t tell_received() { return told_ = received_; }

 private:
  std::deque<Bytes> kept_;
  std::size_t kept_bytes_ = 0;
  std::uint64_t acknowledged_ = 0;
  std::uint64_t received_ = 0;
  std::uint64_t told_ = 0;
};

}  // namespace railio::control
