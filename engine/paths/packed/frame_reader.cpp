#include "engine/paths/packed/frame_reader.h"

namespace railio::detail {
namespace {

constexpr int receives_in_a_round = 4;
constexpr int pieces_in_a_round = 16;
/// Enough for the next header and a short layout, without taking much of its payload.
constexpr std::size_t peek_bytes = 1024;
constexpr std::uint64_t max_pending_bytes = 4 << 20;

}  // namespace

Result<Activity> FrameReader::pump(Handler& handler) {
  Activity activity = Activity::idle;
  for (int i = 0;; ++i) {
    RAILIO_TRY(parse(handler));
    RAILIO_TRY(finish_received(handler, activity));
    if (i == (ring_ != nullptr ? pieces_in_a_round : receives_in_a_round) || is_backed_up()) break;
    RAILIO_TRY_GET(more, receive());
    if (!more) break;
    activity |= Activity::worked;
  }
  buffer_.reset();
  return activity;
}

Status FrameReader::parse(Handler& handler) {
  while (true) {
    if (!frame_) frame_ = spare_.take();
    if (part_ == Part::header) {
      if (!collect(std::as_writable_bytes(std::span(&frame_->header, 1)))) return {};
      RAILIO_TRY(start_body());
    }
    if (part_ == Part::body) {
      if (!collect(frame_->body)) return {};
      RAILIO_TRY(handler.admit(*frame_));
      part_ = Part::payload;
    }
    if (Payload& payload = frame_->payload; receives_payload()) {
      payload.prepare_receive();
      expect_in_place_ = payload.in_place();
      const std::size_t bytes = std::min<std::uint64_t>(payload.left(), unread_.size());
      if (bytes > 0) payload.scatter(unread_.first(bytes));
      unread_ = unread_.subspan(bytes);
      if (payload.left() > 0) return {};
    }
    received_.push(std::move(frame_));
    part_ = Part::header;
  }
}

bool FrameReader::is_backed_up() const {
  std::uint64_t bytes = 0;
  for (std::uint64_t i = received_.head(); i < received_.tail(); ++i) {
    const Frame& frame = *received_[i];
    if (frame.payload.holds_scarce_buffer()) return true;
    bytes += frame.is_copy() ? frame.body.size() : frame.header.value;
  }
  return bytes >= max_pending_bytes;
}

bool FrameReader::stop_disk_work() {
  bool has_stopped = true;
  for (std::uint64_t i = received_.head(); i < received_.tail(); ++i)
    has_stopped &= received_[i]->stop_disk_work();
  return has_stopped;
}

// A read's payload is bound as it arrives too, but it flows the other way.
bool FrameReader::receives_payload() const {
  return part_ == Part::payload && frame_->header.kind != LaneHeader::Kind::read &&
         frame_->payload.left() > 0;
}

bool FrameReader::collect(std::span<std::byte> part) {
  const std::size_t bytes = std::min(part.size() - collected_, unread_.size());
  copy_bytes(unread_.first(bytes), part.data() + collected_);
  unread_ = unread_.subspan(bytes);
  collected_ += bytes;
  if (collected_ < part.size()) return false;
  collected_ = 0;
  return true;
}

Status FrameReader::start_body() {
  const LaneHeader& header = frame_->header;
  const std::size_t most = frame_->is_copy() ? 4 + 2 * Slice::max_encoded_bytes(SliceUse::mapped)
                                             : Slice::max_encoded_bytes(SliceUse::frame);
  if (header.generation != generation_ || header.layout_bytes > most ||
      header.text_bytes > packed_text_bytes) {
    return protocol_error(
        "a frame's header is malformed: generation {}, layout_bytes {}, text_bytes {}",
        header.generation, header.layout_bytes, header.text_bytes);
  }
  frame_->body.resize(std::size_t{header.layout_bytes} + header.text_bytes);
  part_ = Part::body;
  return {};
}

Result<bool> FrameReader::receive() {
  if (ring_ != nullptr)
    return ring_->next().map([this](ByteView bytes) { return !(unread_ = bytes).empty(); });
  if (!buffer_) buffer_ = buffers_.borrow_or_make();
  std::array<iovec, Payload::max_vectors + 1> vectors;
  std::size_t count = 0;
  std::size_t placed = 0;
  Payload& payload = frame_->payload;
  if (receives_payload() && payload.in_place()) {
    count = payload.expose(std::span(vectors).first(Payload::max_vectors));
    for (const iovec& vector : std::span(vectors).first(count)) placed += vector.iov_len;
  }
  // Whatever comes after the exposed bytes goes into the buffer, and parse() deals with it.
  const bool peek = placed > 0 || (expect_in_place_ && !receives_payload());
  vectors[count++] = {buffer_->data(), peek ? peek_bytes : buffer_->size()};

  const auto bytes = lane_.receive(std::span(vectors).first(count));
  if (placed > 0) payload.advance(std::min(bytes.value_or(0), placed));
  RAILIO_TRY(bytes);
  unread_ = ByteView(*buffer_).first(*bytes - std::min(*bytes, placed));
  if (peek && placed == 0 && *bytes == peek_bytes) expect_in_place_ = false;
  return *bytes > 0;
}

Status FrameReader::finish_received(Handler& handler, Activity& activity) {
  // Every frame is polled, since that is also what starts its copy.
  bool blocked = false;
  Activity copying = Activity::idle;
  for (std::uint64_t i = received_.head(); i < received_.tail(); ++i) {
    blocked |= !received_[i]->copy_in(copying, blocked || handler.has_unsent_frames());
    if (blocked) continue;
    FramePtr frame = std::move(received_.front());
    received_.pop();
    RAILIO_TRY(handler.finish(std::move(frame)));
    activity |= Activity::worked;
  }
  if (blocked) activity |= std::max(copying, Activity::waiting);
  return {};
}

}  // namespace railio::detail
