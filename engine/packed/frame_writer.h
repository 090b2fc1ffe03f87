#pragma once

#include "engine/packed/frame.h"

namespace railio::detail {

/// Sends frames in order. Small frames and small pieces are packed into one buffer, long runs go
/// from where they lie, and GPU pages are gathered a few frames ahead of the stream.
class FrameWriter {
 public:
  FrameWriter(BufferPool& buffers, SpareFrames& spare) : buffers_(buffers), spare_(spare) {}

  /// A `data` frame is followed by its `done`, which says whether the payload was lost on the way.
  /// Any other frame that loses its payload fails the lane, and sends none of it.
  void push(FramePtr frame) { frames_.push(std::move(frame)); }
  /// Frames that may still read their payload.
  std::size_t unsent() const {
    const bool first_is_through = head_packed_ && frames_[frames_.head()]->payload.left() == 0;
    return frames_.size() - (first_is_through ? 1 : 0);
  }

  Result<Activity> flush(StreamLane& lane);

 private:
  /// Moves what it can of the first frames into the buffer.
  Status pack(Activity& activity);
  bool pack_head(const Frame& frame);
  /// False if the stream takes no more for now.
  Result<bool> send(StreamLane& lane, Activity& activity);

  BufferPool& buffers_;
  SpareFrames& spare_;
  Ring<FramePtr> frames_;
  bool head_packed_ = false;
  BufferPool::Loan buffer_;
  std::size_t packed_ = 0;
  std::size_t sent_ = 0;
};

}  // namespace railio::detail
