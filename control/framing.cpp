#include "control/framing.h"

#include <endian.h>
#include <fmt/core.h>

#include <array>
#include <cstring>
#include <utility>

#include "engine/base/errors.h"

namespace railio::control {
namespace {

constexpr std::size_t prefix_bytes = sizeof(std::uint32_t);
constexpr std::size_t read_bytes = 16 << 10;

/// Erases the consumed bytes once they are half of the buffer, and frees a large, empty buffer.
void compact(Bytes& buffer, std::size_t& used) {
  if (used * 2 < buffer.size()) return;
  buffer.erase(buffer.begin(), buffer.begin() + static_cast<std::ptrdiff_t>(used));
  used = 0;
  if (buffer.empty() && buffer.capacity() > read_bytes) buffer = Bytes();
}

}  // namespace

std::optional<Bytes> frame(const Message& message) {
  Bytes bytes(prefix_bytes);
  encode(message, bytes);
  const std::size_t length = bytes.size() - prefix_bytes;
  if (length > FramedStream::message_bytes) return std::nullopt;
  const std::uint32_t prefix = htole32(static_cast<std::uint32_t>(length));
  std::memcpy(bytes.data(), &prefix, prefix_bytes);
  return bytes;
}

bool FramedStream::send(const Message& message) {
  const std::optional<Bytes> framed = frame(message);
  if (!framed || backlog() > backlog_bytes) return false;
  send_framed(*framed);
  return true;
}

void FramedStream::send_framed(ByteView framed) {
  out_.insert(out_.end(), framed.begin(), framed.end());
  flush();
}

void FramedStream::flush() {
  while (backlog() > 0 && !send_fault_) {
    const iovec rest{out_.data() + sent_, backlog()};
    const auto count = stream_->write({&rest, 1});
    if (!count) send_fault_ = count.error();
    const bool was_blocked = std::exchange(blocked_, !count || *count == 0);
    if (blocked_) break;
    if (was_blocked) ++activity_count_;
    sent_ += *count;
  }
  if (send_fault_) sent_ = out_.size();
  compact(out_, sent_);
}

Expected<std::optional<Message>> FramedStream::receive(std::size_t limit) {
  while (true) {
    const ByteView waiting = ByteView(in_).subspan(parsed_);
    if (waiting.size() >= prefix_bytes) {
      std::uint32_t prefix = 0;
      std::memcpy(&prefix, waiting.data(), prefix_bytes);
      const std::size_t length = le32toh(prefix);
      if (length > limit) {
        return fault(Reason::malformed,
                     fmt::format("the other end does not speak railio's protocol (its message "
                                 "length is {}, and the limit {})",
                                 length, limit));
      }
      if (waiting.size() >= prefix_bytes + length) {
        auto message = decode(waiting.subspan(prefix_bytes, length));
        parsed_ += prefix_bytes + length;
        compact(in_, parsed_);
        RAILIO_TRY(message);
        return std::optional(std::move(*message));
      }
    }
    const auto more = fill();
    if (more && *more) continue;
    if (send_fault_) return tl::unexpected(*send_fault_);
    RAILIO_TRY(more);
    return std::nullopt;
  }
}

Expected<bool> FramedStream::fill() {
  std::array<std::byte, read_bytes> block;
  const iovec into{block.data(), block.size()};
  RAILIO_TRY_GET(count, stream_->read({&into, 1}));
  in_.insert(in_.end(), block.data(), block.data() + count);
  if (count > 0) ++activity_count_;
  return count > 0;
}

std::unique_ptr<Stream> FramedStream::release() {
  if (backlog() > 0 || parsed_ < in_.size() || send_fault_) return nullptr;
  return std::move(stream_);
}

}  // namespace railio::control
