#include "engine/packed/frame_writer.h"

#include "engine/base/bytes.h"

namespace railio::detail {
namespace {

constexpr int sends_in_a_round = 2;
constexpr std::size_t gpu_lookahead = 4;
constexpr std::size_t capacity = std::tuple_size_v<Buffer>;
static_assert(capacity >= sizeof(LaneHeader) + Slice::max_encoded_bytes + packed_text_bytes);

}  // namespace

Result<Activity> FrameWriter::flush(StreamLane& lane) {
  Activity activity = Activity::idle;
  for (int i = 0; i < sends_in_a_round && (!frames_.empty() || buffer_); ++i) {
    RAILIO_TRY(pack(activity));
    const auto more = send(lane, activity);
    RAILIO_TRY(more);
    if (*more) continue;
    for (std::size_t ahead = 0; ahead < std::min(frames_.size(), gpu_lookahead); ++ahead) {
      frames_[frames_.head() + ahead]->payload.spill();
    }
    break;
  }
  return activity;
}

Status FrameWriter::pack(Activity& activity) {
  for (std::size_t i = 0; i < std::min(frames_.size(), gpu_lookahead); ++i) {
    Payload& payload = frames_[frames_.head() + i]->payload;
    payload.stage_out(i > 0);
    // A running copy keeps its region from closing, so it is watched even if the stream is full.
    if (payload.is_copying()) activity |= Activity::waiting;
    if (payload.awaits_stage()) break;
  }
  while (!frames_.empty()) {
    Frame& frame = *frames_.front();
    Payload& payload = frame.payload;
    const bool is_data = frame.header.kind == LaneHeader::Kind::data;
    if (!head_packed_) {
      if (!payload.stage_out(false)) {
        activity |= Activity::waiting;
        break;
      }
      if (payload.lost() && !is_data) return fail(*payload.lost());
      if (!pack_head(frame)) break;
      head_packed_ = true;
    }
    if (payload.left() > 0 && !payload.in_place()) {
      if (!buffer_) buffer_ = buffers_.borrow_or_make();
      const std::size_t bytes = std::min<std::uint64_t>(payload.left(), capacity - packed_);
      // Topping up a buffer that the stream is still taking would only make for short sends.
      if (sent_ > 0 || bytes == 0) break;
      payload.gather(std::span(*buffer_).subspan(packed_, bytes));
      packed_ += bytes;
    }
    if (payload.left() > 0) break;
    head_packed_ = false;
    if (is_data) {
      frame.become_answer(payload.lost());
    } else {
      spare_.give(std::move(frames_.front()));
      frames_.pop();
    }
  }
  return {};
}

bool FrameWriter::pack_head(const Frame& frame) {
  const std::size_t head = sizeof frame.header + frame.body.size();
  const std::uint64_t copied = frame.payload.in_place() ? 0 : frame.payload.left();
  if (packed_ > 0 && packed_ + head + copied > capacity) return false;
  if (!buffer_) buffer_ = buffers_.borrow_or_make();
  copy_bytes(frame.body, copy_bytes(frame.header.bytes(), buffer_->data() + packed_));
  packed_ += head;
  return true;
}

Result<bool> FrameWriter::send(StreamLane& lane, Activity& activity) {
  std::array<iovec, 1 + Payload::most_vectors> vectors;
  std::size_t count = 0;
  const std::size_t buffered = packed_ - sent_;
  if (buffered > 0) vectors[count++] = {buffer_->data() + sent_, buffered};
  Payload* exposed = nullptr;
  if (head_packed_ && frames_.front()->payload.in_place()) {
    exposed = &frames_.front()->payload;
    count += exposed->expose(std::span(vectors).subspan(count));
    if (exposed->lost()) activity |= Activity::worked;
  }
  const auto bytes = count > 0 ? lane.send(std::span(vectors).first(count)) : 0;
  const std::size_t from_buffer = std::min(bytes.value_or(0), buffered);
  if (exposed != nullptr) exposed->advance(bytes.value_or(0) - from_buffer);
  RAILIO_TRY(bytes);
  sent_ += from_buffer;
  if (sent_ == packed_) {
    buffer_.reset();
    sent_ = packed_ = 0;
  }
  if (*bytes > 0) activity |= Activity::worked;
  return *bytes > 0;
}

}  // namespace railio::detail
