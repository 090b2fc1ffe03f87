#include "control/framing.h"

#include <fmt/core.h>

#include <array>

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

bool FramedStream::send(const Message& message) {
  const std::size_t start = out_.size();
  out_.resize(start + prefix_bytes);
  encode(message, out_);
  const std::size_t length = out_.size() - start - prefix_bytes;
  if (length > message_bytes || backlog() > backlog_bytes) {
    out_.resize(start);
    return false;
  }
  for (std::size_t i = 0; i < prefix_bytes; ++i) {
    out_[start + i] = static_cast<std::byte>(length >> (8 * i));
  }
  flush();
  return true;
}

void FramedStream::flush() {
  while (backlog() > 0 && !send_fault_) {
    const iovec rest{out_.data() + sent_, backlog()};
    const auto count = stream_->write({&rest, 1});
    if (!count) send_fault_ = count.error();
    if (!count || *count == 0) break;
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
  return *count > 0;
}

std::unique_ptr<Stream> FramedStream::release() {
  if (backlog() > 0 || parsed_ < in_.size() || send_fault_) return nullptr;
  return std::move(stream_);
}

}  // namespace railio::control
