#include "engine/ring/ring_stream.h"

#include "engine/lanes/lane_header.h"
#include "engine/ring/ring_ends.h"

namespace railio::detail {
namespace {

/// Part of the wire protocol. It stays in the cache that two cores share.
constexpr Geometry stream_geometry{1 << 20, 64 << 10};

class RingStream final : public StreamLane {
 public:
  RingStream(std::unique_ptr<SharedLane> lane, bool initiator)
      : lane_(std::move(lane)), initiator_(initiator) {}

  Bytes address() const override { return lane_->address(); }
  int fd() const override { return lane_->fd(); }
  bool is_cheap_to_poll() const override { return true; }

  // Until now the peer has had no reason to ring, so a busy stream makes no system call.
  bool arm() override {
    if (const Result<bool> rung = lane_->take_rings(); !rung) end_ = rung.error();
    std::ignore = consumer_->await();
    if (refused_piece_ != 0) std::ignore = producer_->await_room(refused_piece_);
    return true;
  }

  Status connect(ByteView peer_address) override {
    RAILIO_TRY(lane_->connect(peer_address));
    const RingPair rings = RingPair::over(lane_->memory(), stream_geometry, initiator_);
    producer_.emplace(rings);
    consumer_.emplace(rings);
    ring_bell_ = lane_->bell();
    return {};
  }

  Result<std::size_t> send(std::span<const iovec> from) override {
    std::size_t total = 0;
    for (const iovec& part : from) total += part.iov_len;
    std::size_t done = 0;
    std::size_t into_part = 0;
    while (done < total) {
      const std::size_t piece = producer_->piece_of(total - done);
      refused_piece_ = producer_->has_room(piece) ? 0 : piece;
      if (refused_piece_ != 0) break;
      std::byte* const to = producer_->place(piece);
      for (std::size_t filled = 0; filled < piece;) {
        const iovec& part = from.front();
        const std::size_t count = std::min(piece - filled, part.iov_len - into_part);
        std::copy_n(static_cast<const std::byte*>(part.iov_base) + into_part, count, to + filled);
        filled += count;
        into_part += count;
        if (into_part < part.iov_len) continue;
        from = from.subspan(1);
        into_part = 0;
      }
      producer_->commit(piece, piece);
      if (producer_->publish()) ring_bell_();
      done += piece;
    }
    if (const char* fault = producer_->fault()) return protocol_error(fault);
    return done;
  }

  Result<std::size_t> receive(std::span<const iovec> into) override {
    std::size_t done = 0;
    for (const iovec& part : into) {
      const std::size_t count =
          consumer_->read({static_cast<std::byte*>(part.iov_base), part.iov_len});
      if (consumer_->publish()) ring_bell_();
      done += count;
      if (count < part.iov_len) break;
    }
    if (const char* fault = consumer_->fault()) return protocol_error(fault);
    // The end of the lane counts only after all that came before it.
    if (done == 0 && end_) return fail(*end_);
    return done;
  }

 private:
  const std::unique_ptr<SharedLane> lane_;
  const bool initiator_;
  std::optional<Producer> producer_;
  std::optional<Consumer> consumer_;
  std::function<void()> ring_bell_;
  std::size_t refused_piece_ = 0;
  std::optional<Error> end_;
};

}  // namespace

std::size_t ring_stream_bytes() { return RingPair::bytes_for(stream_geometry); }

std::unique_ptr<StreamLane> stream_over(std::unique_ptr<SharedLane> lane, bool initiator) {
  return std::make_unique<RingStream>(std::move(lane), initiator);
}

}  // namespace railio::detail
