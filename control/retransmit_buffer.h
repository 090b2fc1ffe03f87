#pragma once

#include <cstdint>
#include <deque>

#include "control/framing.h"

namespace railio::control {

/// The retransmit buffer and sequence counts of one end of a control link. Messages are kept until
/// acknowledged, so that each arrives once and in order across reconnections. Pure.
class RetransmitBuffer {
 public:
  /// Keeps the message, and gives it as it goes on the wire. Null if it is too long, or too much is
  /// unacknowledged.
  const Bytes* add(const Message& message) {
    std::optional<Bytes> bytes = frame(message);
    if (!bytes || unacked_bytes_ > FramedStream::backlog_bytes) return nullptr;
    unacked_bytes_ += bytes->size();
    return &unacked_.emplace_back(std::move(*bytes));
  }

  /// Takes a cumulative acknowledgement. False if `count` goes back, or past what was sent.
  [[nodiscard]] bool acknowledge(std::uint64_t count) {
    if (count < acknowledged_ || count - acknowledged_ > unacked_.size()) return false;
    for (; acknowledged_ < count; ++acknowledged_, unacked_.pop_front())
      unacked_bytes_ -= unacked_.front().size();
    return true;
  }
  const std::deque<Bytes>& unacknowledged() const { return unacked_; }

  /// Counts a received message, and returns whether an acknowledgement is due.
  bool count(const Message& message) {
    constexpr std::uint64_t ack_interval = 32;
    const auto* claimed = std::get_if<LeaseClaimed>(&message);
    const bool may_be_long = std::holds_alternative<RegionList>(message) ||
                             (claimed != nullptr && claimed->scope.size() > 1 << 16);
    return ++received_ - last_ack_sent_ >= ack_interval || may_be_long;
  }
  std::uint64_t tell_received() { return last_ack_sent_ = received_; }

 private:
  std::deque<Bytes> unacked_;
  std::size_t unacked_bytes_ = 0;
  std::uint64_t acknowledged_ = 0;
  std::uint64_t received_ = 0;
  std::uint64_t last_ack_sent_ = 0;
};

}  // namespace railio::control
