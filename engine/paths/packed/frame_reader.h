#pragma once

#include "engine/paths/packed/frame.h"

namespace railio::detail {

/// Takes frames off a stream and puts their payloads in place.
class FrameReader {
 public:
  class Handler {
   public:
    virtual ~Handler() = default;
    /// The header and body have arrived. Binds the payload if one follows.
    virtual Status admit(Frame& frame) = 0;
    /// In the order of arrival, once any payload is visible or lost.
    virtual Status finish(FramePtr frame) = 0;
    /// Whether earlier frames still wait for the stream.
    virtual bool has_unsent_frames() const { return false; }
  };

  FrameReader(const AnyLane& lane, std::uint32_t generation, BufferPool& buffers,
              SpareFrames& spare)
      : lane_(*lane.stream),
        ring_(lane.ring),
        generation_(generation),
        buffers_(buffers),
        spare_(spare) {}

  /// Frames that have arrived and are not finished.
  std::size_t size() const { return received_.size(); }

  Result<Activity> pump(Handler& handler);
  /// Whether the oldest of those is held up by a disk.
  bool awaits_disk() const { return size() > 0 && received_[received_.head()]->awaits_disk(); }
  bool stop_disk_work();

 private:
  enum class Part : std::uint8_t { header, body, payload };

  /// Uses up the buffer.
  Status parse(Handler& handler);
  /// Copies from the buffer to what is missing of `part`, and says whether that is whole.
  bool collect(std::span<std::byte> part);
  Status start_body();
  /// False if nothing has arrived.
  Result<bool> receive();
  Status finish_received(Handler& handler, Activity& activity);

  bool receives_payload() const;
  /// Whether so much waits for a GPU or a disk that the rest should stay in the stream.
  bool is_backed_up() const;

  StreamLane& lane_;
  /// The same lane, if it is a ring: payloads are then scattered straight out of it.
  RingStream* const ring_;
  const std::uint32_t generation_;
  BufferPool& buffers_;
  SpareFrames& spare_;
  BufferPool::Loan buffer_;
  ByteView unread_;

  FramePtr frame_;
  Part part_ = Part::header;
  std::size_t collected_ = 0;
  /// The last payload went straight to its place, and so the next most likely will.
  bool expect_in_place_ = false;
  Ring<FramePtr> received_;
};

}  // namespace railio::detail
