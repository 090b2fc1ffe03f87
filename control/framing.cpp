#include "control/framing.h"

#include <fmt/core.h>

#include <array>
#include <utility>

namespace railio::control {
namespace {

constexpr std::size_t prefix_bytes = 4;
constexpr std::size_t read_bytes = 16 << 10;

/// Drops the used front of a buffer once that is most of it, and its storage once it is all.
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
  for (std::size_t i = 0; i < prefix_bytes; ++i)
    bytes[i] = static_cast<std::byte>(length >> (8 * i));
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
    if (was_blocked) ++signs_of_life_;
    sent_ += *count;
  }
  if (send_fault_) sent_ = out_.size();
  compact(out_, sent_);
}

Expected<std::optional<Message>> FramedStream::receive(std::size_t limit) {
  while (true) {
    const ByteView waiting = ByteView(in_).subspan(parsed_);
    if (waiting.size() >= prefix_bytes) {
      std::size_t length = 0;
      for (std::size_t i = 0; i < prefix_bytes; ++i) {
        length |= static_cast<std::size_t>(waiting[i]) << (8 * i);
      }
      if (length > limit) {
        return fault(Reason::malformed,
                     fmt::format("the other end does not speak railio's protocol (it announced a "
                                 "message of {} bytes)",
                                 length));
      }
      if (waiting.size() >= prefix_bytes + length) {
        auto message = decode(waiting.subspan(prefix_bytes, length));
        parsed_ += prefix_bytes + length;
        compact(in_, parsed_);
        if (!message) return tl::unexpected(message.error());
        return std::optional(std::move(*message));
      }
    }
    const auto more = fill();
    if (more && *more) continue;
    if (send_fault_) return tl::unexpected(*send_fault_);
    if (!more) return tl::unexpected(more.error());
    return std::nullopt;
  }
}

Expected<bool> FramedStream::fill() {
  std::array<std::byte, read_bytes> block;
  const iovec into{block.data(), block.size()};
  const auto count = stream_->read({&into, 1});
  if (!count) return tl::unexpected(count.error());
  in_.insert(in_.end(), block.data(), block.data() + *count);
  if (*count > 0) ++signs_of_life_;
  return *count > 0;
}

std::unique_ptr<Stream> FramedStream::release() {
  if (backlog() > 0 || parsed_ < in_.size() || send_fault_) return nullptr;
  return std::move(stream_);
}

}  // namespace railio::control
