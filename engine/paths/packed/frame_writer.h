#pragma once

#include "engine/base/store_choice.h"
#include "engine/paths/packed/frame.h"

namespace railio::detail {

/// Sends frames in order. For a socket, small frames and small pieces are packed into one buffer,
/// and long runs go from where they lie. For a ring, everything is gathered straight into it. GPU
/// pages are gathered a few frames ahead of either.
class FrameWriter {
 public:
  FrameWriter(const AnyLane& lane, BufferPool& buffers, SpareFrames& spare)
      : lane_(*lane.stream), ring_(lane.ring), buffers_(buffers), spare_(spare) {}

  /// A `data` frame is followed by its `done`, which says whether the payload was lost on the way.
  /// Any other frame that loses its payload fails the lane, and sends none of it.
  void push(FramePtr frame) { frames_.push(std::move(frame)); }
  /// Frames that may still read their payload.
  std::size_t unsent() const {
    const bool first_is_through = is_head_packed() && frames_[frames_.head()]->payload.left() == 0;
    return frames_.size() - (first_is_through ? 1 : 0);
  }

  /// Whether the first of those only says that its lane is waiting.
  bool holds_keepalive() const {
    return unsent() == frames_.size() && !frames_.empty() &&
           frames_[frames_.head()]->header.kind == LaneHeader::Kind::waiting;
  }
  Result<Activity> flush();

 private:
  bool is_head_packed() const {
    return head_bytes_packed_ > 0 && head_bytes_packed_ == frames_[frames_.head()]->head_bytes();
  }
  void stage_ahead(Activity& activity);
  /// Whether the first frame's payload is staged, or needs no staging.
  Result<bool> may_start(Activity& activity);
  void end_first();

  /// These two make a round, and give false if the stream takes no more for now.
  Result<bool> fill_ring(Activity& activity);
  Result<bool> fill_socket(Activity& activity);
  void gather_into_ring(Payload& payload, std::span<std::byte> room);
  /// Moves what it can of the first frames into the buffer.
  Status pack(Activity& activity);
  bool pack_head(const Frame& frame);

  StreamLane& lane_;
  RingStream* const ring_;
  BufferPool& buffers_;
  SpareFrames& spare_;
  Ring<FramePtr> frames_;
  /// Of the first frame's header and body. In a ring, a long layout goes in several pieces.
  std::size_t head_bytes_packed_ = 0;
  StoreChoice stores_;
  BufferPool::Loan buffer_;
  std::size_t packed_ = 0;
  std::size_t sent_ = 0;
};

}  // namespace railio::detail
