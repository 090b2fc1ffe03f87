#pragma once

#include "engine/paths/mapped/mapped_copy.h"
#include "engine/paths/packed/payload.h"

namespace railio::detail {

/// The most requests that an initiator may leave unanswered on one lane.
inline constexpr std::size_t frames_in_flight = 256;

/// On the wire: the header, the body (layout, then text), and then any payload.
struct Frame {
  LaneHeader header;
  Bytes body;
  Payload payload;
  /// For a `copy`, at its target.
  std::unique_ptr<MappedCopy> mapped;

  bool is_copy() const { return header.kind == LaneHeader::Kind::copy; }
  /// At the receiver: polled until the payload is visible in its pages, or lost. A read of a file
  /// waits here for its bytes, as Payload::stage_out() has it.
  bool copy_in(Activity& activity, bool ahead) {
    if (is_copy()) return mapped->run(activity);
    if (header.kind != LaneHeader::Kind::read) return payload.stage_in();
    return !payload.on_disk() || payload.stage_out(ahead);
  }
  bool awaits_disk() const { return payload.on_disk() || (is_copy() && mapped->awaits_disk()); }
  bool stop_disk_work() { return is_copy() ? mapped->stop_disk_work() : payload.stop_disk_work(); }
  std::size_t head_bytes() const { return sizeof header + body.size(); }
  ByteView layout() const { return ByteView(body).first(header.layout_bytes); }
  ByteView text() const { return ByteView(body).subspan(header.layout_bytes); }

  /// Ends the body: what it holds so far is the layout.
  void set_text(ByteView text) {
    text = text.first(std::min(text.size(), packed_text_bytes));
    header.layout_bytes = static_cast<std::uint32_t>(body.size());
    header.text_bytes = static_cast<std::uint16_t>(text.size());
    body.insert(body.end(), text.begin(), text.end());
  }

  /// Turns a request, or the data that answered one, into its `done`.
  void become_answer(std::optional<ChunkError> error) {
    header = header.answer(error);
    payload.reset();
    if (mapped) mapped->reset();
    body.clear();
    set_text(error ? as_bytes(error->message) : ByteView());
  }
};

using FramePtr = std::unique_ptr<Frame>;

/// One lane's spare frames, which keep their storage.
class SpareFrames {
 public:
  FramePtr take() {
    if (spare_.empty()) return std::make_unique<Frame>();
    FramePtr frame = std::move(spare_.back());
    spare_.pop_back();
    return frame;
  }

  void give(FramePtr frame) {
    frame->payload.reset();
    frame->body.clear();
    spare_.push_back(std::move(frame));
  }

 private:
  std::vector<FramePtr> spare_;
};

}  // namespace railio::detail
