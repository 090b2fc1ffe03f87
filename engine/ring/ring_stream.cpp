#include "engine/ring/ring_stream.h"

#include "engine/base/errors.h"

namespace railio::detail {
namespace {

/// Part of the wire protocol. It stays in the cache that two cores share.
constexpr Geometry stream_geometry{1 << 20, RingStream::piece_bytes};

}  // namespace

std::size_t RingStream::shared_bytes() { return RingPair::bytes_for(stream_geometry); }

// Until now the peer has had no reason to wake this end, so a busy stream makes no system call.
bool RingStream::arm() {
  if (const Result<bool> rung = lane_->take_rings(); !rung) end_ = rung.error();
  std::ignore = consumer_->await();
  if (was_full_) std::ignore = producer_->await_room(piece_bytes);
  return true;
}

Status RingStream::connect(ByteView peer_address) {
  RAILIO_TRY(lane_->connect(peer_address));
  const RingPair rings = RingPair::over(lane_->memory(), stream_geometry, initiator_);
  producer_.emplace(rings);
  consumer_.emplace(rings);
  wake_peer_ = lane_->bell();
  return {};
}

Result<std::span<std::byte>> RingStream::room() {
  was_full_ = !producer_->has_room(piece_bytes);
  if (const char* fault = producer_->fault()) return protocol_error(fault);
  return was_full_ ? std::span<std::byte>() : std::span(producer_->place(piece_bytes), piece_bytes);
}

void RingStream::commit(std::size_t bytes) {
  producer_->commit(piece_bytes, bytes);
  if (producer_->publish()) wake_peer_();
}

Result<ByteView> RingStream::next() {
  if (const auto number = std::exchange(lent_, std::nullopt)) {
    consumer_->release(*number);
    if (consumer_->publish()) wake_peer_();
  }
  const bool ready = consumer_->ready();
  RAILIO_TRY(check_inbound(ready));
  if (!ready) return ByteView();
  const Consumer::Record record = consumer_->take();
  if (record.size == 0) return protocol_error("record {} of the stream is empty", record.number);
  lent_ = record.number;
  return record.data();
}

Result<std::size_t> RingStream::send(std::span<const iovec> from) {
  std::size_t done = 0;
  for (const iovec& part : from) {
    for (ByteView rest(static_cast<const std::byte*>(part.iov_base), part.iov_len);
         !rest.empty();) {
      RAILIO_TRY_GET(piece, room());
      if (piece.empty()) return done;
      const std::size_t count = std::min(piece.size(), rest.size());
      copy_bytes(rest.first(count), piece.data());
      commit(count);
      rest = rest.subspan(count);
      done += count;
    }
  }
  return done;
}

Result<std::size_t> RingStream::receive(std::span<const iovec> into) {
  std::size_t done = 0;
  for (const iovec& part : into) {
    const std::size_t count =
        consumer_->read({static_cast<std::byte*>(part.iov_base), part.iov_len});
    if (consumer_->publish()) wake_peer_();
    done += count;
    if (count < part.iov_len) break;
  }
  RAILIO_TRY(check_inbound(done > 0));
  return done;
}

Status RingStream::check_inbound(bool found_any) const {
  if (const char* fault = consumer_->fault()) return protocol_error(fault);
  // The end of the lane counts only after all that came before it.
  return found_any ? Status() : to_status(end_);
}

}  // namespace railio::detail
