#include "engine/paths/packed/frame_writer.h"

#include "engine/base/non_temporal_writer.h"

namespace railio::detail {
namespace {

constexpr int sends_in_a_round = 2;
constexpr int ring_pieces_in_a_round = 16;
constexpr std::size_t gpu_lookahead = 4;
constexpr std::size_t capacity = std::tuple_size_v<Buffer>;
static_assert(capacity >=
              sizeof(LaneHeader) + Slice::max_encoded_bytes(SliceUse::frame) + packed_text_bytes);

}  // namespace

Result<Activity> FrameWriter::flush() {
  Activity activity = Activity::idle;
  const int rounds = ring_ != nullptr ? ring_pieces_in_a_round : sends_in_a_round;
  for (int i = 0; i < rounds && (!frames_.empty() || buffer_); ++i) {
    stage_ahead(activity);
    RAILIO_TRY_GET(more, ring_ != nullptr ? fill_ring(activity) : fill_socket(activity));
    if (more) continue;
    for (std::size_t ahead = 0; ahead < std::min(frames_.size(), gpu_lookahead); ++ahead)
      frames_[frames_.head() + ahead]->payload.move_to_heap();
    break;
  }
  return activity;
}

void FrameWriter::stage_ahead(Activity& activity) {
  for (std::size_t i = 0; i < std::min(frames_.size(), gpu_lookahead); ++i) {
    Payload& payload = frames_[frames_.head() + i]->payload;
    payload.stage_out(i > 0);
    // A running copy keeps its region from closing, so it is watched even if the stream is full.
    if (payload.is_copying()) activity |= Activity::waiting;
    if (payload.awaits_buffer()) break;
  }
}

Result<bool> FrameWriter::may_start(Activity& activity) {
  Frame& frame = *frames_.front();
  // stage_ahead() has polled a running copy in this round already.
  if (frame.payload.is_copying() || !frame.payload.stage_out(false)) {
    activity |= Activity::waiting;
    return false;
  }
  const std::optional<ChunkError>& lost = frame.payload.lost();
  if (lost && frame.header.kind != LaneHeader::Kind::data) return fail(*lost);
  return true;
}

void FrameWriter::end_first() {
  head_bytes_packed_ = 0;
  if (Frame& frame = *frames_.front(); frame.header.kind == LaneHeader::Kind::data)
    return frame.become_answer(frame.payload.lost());
  spare_.give(std::move(frames_.front()));
  frames_.pop();
}

Result<bool> FrameWriter::fill_ring(Activity& activity) {
  RAILIO_TRY_GET(piece, ring_->room());
  std::span<std::byte> room = piece;
  while (!frames_.empty() && !room.empty()) {
    Frame& frame = *frames_.front();
    if (head_bytes_packed_ == 0) {
      RAILIO_TRY_GET(ready, may_start(activity));
      if (!ready) break;
    }
    std::size_t skip = head_bytes_packed_;
    for (ByteView part : {frame.header.bytes(), ByteView(frame.body)}) {
      const std::size_t gone = std::min(skip, part.size());
      skip -= gone;
      part = part.subspan(gone, std::min(part.size() - gone, room.size()));
      copy_bytes(part, room.data());
      room = room.subspan(part.size());
      head_bytes_packed_ += part.size();
    }
    const std::size_t bytes = std::min<std::uint64_t>(frame.payload.left(), room.size());
    if (bytes > 0) gather_into_ring(frame.payload, room.first(bytes));
    room = room.subspan(bytes);
    if (is_head_packed() && frame.payload.left() == 0) end_first();
  }
  if (room.size() == piece.size()) return false;
  ring_->commit(piece.size() - room.size());
  activity |= Activity::worked;
  return true;
}

void FrameWriter::gather_into_ring(Payload& payload, std::span<std::byte> room) {
  static_assert(RingStream::piece_bytes <= capacity);
  if (!NonTemporalWriter::is_supported || room.size() < StoreChoice::min_bytes)
    return payload.gather(room);
  // Not the engine's clock: this times the processor, and changes no outcome.
  const TimePoint start = std::chrono::steady_clock::now();
  stores_.streams() ? payload.gather_non_temporal(room, buffers_) : payload.gather(room);
  stores_.observe(room.size(), start, std::chrono::steady_clock::now());
}

Status FrameWriter::pack(Activity& activity) {
  while (!frames_.empty()) {
    Payload& payload = frames_.front()->payload;
    if (!is_head_packed()) {
      RAILIO_TRY_GET(ready, may_start(activity));
      if (!ready || !pack_head(*frames_.front())) break;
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
    end_first();
  }
  return {};
}

bool FrameWriter::pack_head(const Frame& frame) {
  const std::uint64_t copied = frame.payload.in_place() ? 0 : frame.payload.left();
  if (packed_ > 0 && packed_ + frame.head_bytes() + copied > capacity) return false;
  if (!buffer_) buffer_ = buffers_.borrow_or_make();
  copy_bytes(frame.body, copy_bytes(frame.header.bytes(), buffer_->data() + packed_));
  head_bytes_packed_ = frame.head_bytes();
  packed_ += head_bytes_packed_;
  return true;
}

Result<bool> FrameWriter::fill_socket(Activity& activity) {
  RAILIO_TRY(pack(activity));
  std::array<iovec, 1 + Payload::max_vectors> vectors;
  std::size_t count = 0;
  const std::size_t buffered = packed_ - sent_;
  if (buffered > 0) vectors[count++] = {buffer_->data() + sent_, buffered};
  Payload* exposed = nullptr;
  if (is_head_packed() && frames_.front()->payload.in_place()) {
    exposed = &frames_.front()->payload;
    count += exposed->expose(std::span(vectors).subspan(count));
    if (exposed->lost()) activity |= Activity::worked;
  }
  const auto bytes = count > 0 ? lane_.send(std::span(vectors).first(count)) : 0;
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
