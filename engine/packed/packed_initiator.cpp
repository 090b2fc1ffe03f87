#include "engine/packed/frame_reader.h"
#include "engine/packed/frame_writer.h"
#include "engine/packed/packed_lanes.h"

namespace railio::detail {
namespace {

using Kind = LaneHeader::Kind;

/// Chunks pass through it in order. Each cursor is the number of the first chunk not yet that far:
/// head of the ring <= ended <= answered <= framed <= tail of the ring.
class PackedInitiator final : public LaneDriver, FrameReader::Handler {
 public:
  PackedInitiator(std::unique_ptr<StreamLane> lane, std::uint32_t generation, Pace::Limits pace,
                  BufferPool& buffers, std::shared_ptr<ChunkSource> source)
      : source_(std::move(source)),
        generation_(generation),
        pace_(pace),
        writer_(buffers, spare_),
        reader_(generation, buffers, spare_),
        lane_(std::move(lane)) {}

  Lane& lane() override { return *lane_; }

  Result<Activity> progress(TimePoint now) override {
    const std::uint64_t moving_before = moving_bytes_;
    const Result<Activity> activity = exchange_frames();
    if (!activity) {
      breakdown_ = {.chunk = 0};
      return activity;
    }
    // Waiting for our own GPU is no fault of the lane's.
    pace_.observe(now, ended_ < chunks_.tail(), *activity != Activity::idle,
                  moving_before - moving_bytes_);
    if (!pace_.is_stalled(now, moving_bytes_)) return activity;
    breakdown_ = {.stalled = true};
    return stall_error(pace_.silence(now));
  }

  TimePoint due() const override { return pace_.due(moving_bytes_); }

  void settle() override {
    for (; chunks_.head() < ended_; chunks_.pop()) source_->settle(chunks_.front().error);
    if (const auto breakdown = std::exchange(breakdown_, std::nullopt)) source_->broke(*breakdown);
  }

  void refill() override {
    pulled_.clear();
    source_->pull(pace_, moving_bytes_, frames_in_flight - chunks_.size(), pulled_);
    for (const Chunk& chunk : pulled_) {
      chunks_.push({chunk, false, std::nullopt});
      moving_bytes_ += chunk.range.size();
    }
  }

 private:
  struct Entry {
    Chunk chunk;
    bool has_data = false;
    std::optional<Error> error;
  };

  Result<Activity> exchange_frames() {
    for (; framed_ < chunks_.tail(); ++framed_) writer_.push(make_frame(chunks_[framed_].chunk));
    const auto wrote = writer_.flush(*lane_);
    // Answers that came before a failure to send still count.
    auto activity = reader_.pump(*lane_, *this);
    RAILIO_TRY(wrote);
    if (activity) *activity |= *wrote;
    return activity;
  }

  FramePtr make_frame(const Chunk& chunk) {
    const Job& job = *chunk.job;
    FramePtr frame = spare_.take();
    frame->header = {.kind = chunk.is_read() ? Kind::read : Kind::write,
                     .generation = generation_,
                     .sequence = static_cast<std::uint32_t>(framed_),
                     .transfer = job.id,
                     .lease = job.lease,
                     .notification = chunk.notification,
                     .value = chunk.range.size()};
    remote_.assign(job.plan, chunk.range, remote_side);
    for (Segment& segment : remote_.segments)
      segment.region = job.bindings->remote_id[segment.region];
    remote_.encode(frame->body);
    frame->set_text(chunk.notification != 0 ? ByteView(job.note) : ByteView());
    if (!chunk.is_read()) frame->payload.bind(chunk);
    return frame;
  }

  Status admit(Frame& frame) override {
    const LaneHeader& header = frame.header;
    // An answer to a frame that is still being sent would free its memory under the writer.
    if (answered_ >= framed_ - writer_.unsent() ||
        header.sequence != static_cast<std::uint32_t>(answered_)) {
      return protocol_error("an answer is out of turn");
    }
    Entry& entry = chunks_[answered_];
    const bool awaits_data = entry.chunk.is_read() && !entry.has_data;
    if (header.kind == Kind::data && awaits_data && header.value == entry.chunk.range.size()) {
      entry.has_data = true;
      frame.payload.bind(entry.chunk);
    } else if (header.kind == Kind::done && (!awaits_data || header.code != 0)) {
      ++answered_;
    } else {
      return protocol_error("an answer does not fit its request");
    }
    return {};
  }

  Status finish(FramePtr frame) override {
    Entry& entry = chunks_[ended_];
    if (frame->header.kind == Kind::data) {
      entry.error = frame->payload.lost();
    } else {
      if (!entry.error) entry.error = peer_error(frame->header.code, as_text(frame->text()));
      moving_bytes_ -= entry.chunk.range.size();
      ++ended_;
    }
    spare_.give(std::move(frame));
    return {};
  }

  std::shared_ptr<ChunkSource> source_;
  const std::uint32_t generation_;
  Pace pace_;
  std::optional<Breakdown> breakdown_;
  SpareFrames spare_;
  FrameWriter writer_;
  FrameReader reader_;
  std::unique_ptr<StreamLane> lane_;

  Slice remote_;
  std::vector<Chunk> pulled_;
  Ring<Entry> chunks_;
  std::uint64_t framed_ = 0;
  std::uint64_t answered_ = 0;
  std::uint64_t ended_ = 0;
  std::uint64_t moving_bytes_ = 0;
};

}  // namespace

std::unique_ptr<LaneDriver> make_packed_initiator(std::unique_ptr<StreamLane> lane,
                                                  std::uint32_t generation, Pace::Limits pace,
                                                  BufferPool& buffers,
                                                  std::shared_ptr<ChunkSource> source) {
  return std::make_unique<PackedInitiator>(std::move(lane), generation, pace, buffers,
                                           std::move(source));
}

}  // namespace railio::detail
