#include "engine/paths/packed/frame_reader.h"
#include "engine/paths/packed/frame_writer.h"
#include "engine/paths/packed/packed_path.h"

namespace railio::detail {
namespace {

using Kind = LaneHeader::Kind;

/// Chunks pass through it in order. Each cursor is the number of the first chunk not yet that far:
/// head of the ring <= ended <= answered <= framed <= tail of the ring.
class PackedInitiator final : public LaneDriver, FrameReader::Handler {
 public:
  PackedInitiator(AnyLane lane, std::uint32_t generation, RateEstimator::Limits limits,
                  BufferPool& buffers, std::shared_ptr<ChunkSource> source)
      : source_(std::move(source)),
        generation_(generation),
        rate_(limits),
        writer_(lane, buffers, spare_),
        reader_(lane, generation, buffers, spare_),
        lane_(std::move(lane.stream)) {}

  Lane& lane() override { return *lane_; }

  Result<Activity> progress(TimePoint now) override {
    const std::uint64_t moving_before = moving_bytes_;
    Result<Activity> activity = exchange_frames();
    if (!activity) {
      failure_ = {.chunk = 0};
      return activity;
    }
    // Waiting for our own GPU is no fault of the lane's.
    rate_.observe(now, ended_ < chunks_.tail(), *activity != Activity::idle,
                  moving_before - moving_bytes_, moving_before);
    if (!rate_.is_stalled(now, moving_bytes_)) return activity;
    failure_ = {.stalled = true};
    return stall_error(rate_.silence(now));
  }

  TimePoint due() const override { return rate_.due(moving_bytes_); }

  bool stop_disk_work() override {
    bool has_stopped = reader_.stop_disk_work();
    for (std::uint64_t i = framed_; i < chunks_.tail(); ++i) {
      if (chunks_[i].copy) has_stopped &= chunks_[i].copy->stop_disk_work();
      if (chunks_[i].frame) has_stopped &= chunks_[i].frame->stop_disk_work();
    }
    return has_stopped;
  }

  bool needs_lock() const override { return chunks_.head() < ended_; }

  void settle() override {
    for (; chunks_.head() < ended_; chunks_.pop()) source_->settle(chunks_.front().error);
    if (const auto failure = std::exchange(failure_, std::nullopt)) source_->failed(*failure);
  }

  void refill() override {
    pulled_.clear();
    source_->pull(rate_, moving_bytes_, frames_in_flight - chunks_.size(), pulled_);
    for (const Chunk& chunk : pulled_) {
      Entry& entry = chunks_.claim();
      entry.chunk = chunk;
      entry.has_data = entry.is_copying = false;
      entry.error.reset();
      moving_bytes_ += chunk.load();
    }
  }

 private:
  struct Entry {
    Chunk chunk;
    bool has_data = false;
    std::optional<ChunkError> error;
    /// For a mapped read, whose frame follows its copy.
    std::unique_ptr<MappedCopy> copy;
    bool is_copying = false;
    /// For a write from a file, which is read before its frame is handed to the writer.
    FramePtr frame;
  };

  Result<Activity> exchange_frames() {
    const Activity framing = frame_chunks();
    const auto wrote = writer_.flush();
    // Answers that came before a failure to send still count.
    auto activity = reader_.pump(*this);
    RAILIO_TRY(wrote);
    if (activity) *activity |= std::max(*wrote, framing);
    return activity;
  }

  Activity frame_chunks() {
    Activity activity = Activity::idle;
    // Each chunk is polled, since that is also what starts its copy.
    for (std::uint64_t i = framed_; i < chunks_.tail(); ++i) {
      Entry& entry = chunks_[i];
      if (!is_copied(entry, activity) || !is_read_from_disk(entry, i) || i > framed_) continue;
      FramePtr frame = entry.frame ? std::move(entry.frame) : make_frame(entry.chunk, i);
      if (frame->payload.may_vanish()) frame->payload.stage_out(false);
      if (frame->payload.lost()) make_empty(*frame, entry);
      writer_.push(std::move(frame));
      ++framed_;
    }
    return framed_ < chunks_.tail() ? activity |= Activity::waiting : activity;
  }

  static bool is_copied(Entry& entry, Activity& activity) {
    if (entry.chunk.path != Path::mapped || !entry.chunk.is_read() || entry.has_data) return true;
    if (!entry.copy) entry.copy = std::make_unique<MappedCopy>();
    if (!std::exchange(entry.is_copying, true)) entry.copy->bind(entry.chunk);
    if (!entry.copy->run(activity)) return false;
    entry.error = entry.copy->error();
    entry.copy->reset();
    return entry.has_data = true;
  }

  bool is_read_from_disk(Entry& entry, std::uint64_t number) {
    const Chunk& chunk = entry.chunk;
    if (chunk.path != Path::packed || chunk.is_read() || !chunk.regions().local->file) return true;
    if (!entry.frame) entry.frame = make_frame(chunk, number);
    return entry.frame->payload.stage_out(number > framed_ || writer_.unsent() > 0);
  }

  FramePtr make_frame(const Chunk& chunk, std::uint64_t number) {
    FramePtr frame = spare_.take();
    LaneHeader& header = frame->header = chunk.request();
    header.generation = generation_;
    header.sequence = static_cast<std::uint32_t>(number);
    if (chunk.path != Path::mapped) {
      if (chunk.has_last_byte()) header.code |= LaneHeader::ends_transfer;
      chunk.encode(remote_side, remote_, frame->body);
      if (!chunk.is_read()) frame->payload.bind(chunk);
    } else if (chunk.is_read()) {
      header.kind = Kind::check;
      header.value = 0;
      encode_sources(chunk, frame->body);
    } else {
      header.kind = Kind::copy;
      encode_both_sides(chunk, remote_, frame->body);
    }
    frame->set_text(chunk.notification_payload());
    return frame;
  }

  /// If a file could not be read, its frame becomes an empty write, to keep answers in order.
  void make_empty(Frame& frame, Entry& entry) {
    entry.error = frame.payload.lost();
    frame.payload.reset();
    frame.header.value = frame.header.notification = 0;
    frame.body.clear();
    Chunk{entry.chunk.job, {}}.encode(remote_side, remote_, frame.body);
    frame.set_text({});
  }

  Status admit(Frame& frame) override {
    const LaneHeader& header = frame.header;
    if (header.kind == Kind::waiting && header.value == 0) return {};
    // An answer to a frame that is still being sent would free its memory under the writer.
    if (answered_ >= framed_ - writer_.unsent() ||
        header.sequence != static_cast<std::uint32_t>(answered_)) {
      return protocol_error("an answer is out of turn: sequence {}", header.sequence);
    }
    Entry& entry = chunks_[answered_];
    const bool awaits_data = entry.chunk.is_read() && !entry.has_data;
    if (header.kind == Kind::data && awaits_data && header.value == entry.chunk.range.size()) {
      entry.has_data = true;
      frame.payload.bind(entry.chunk);
    } else if (header.kind == Kind::done && (!awaits_data || header.code != 0)) {
      ++answered_;
    } else {
      return protocol_error("an answer does not fit its request: kind {}, value {}",
                            static_cast<int>(header.kind), header.value);
    }
    return {};
  }

  Status finish(FramePtr frame) override {
    Entry& entry = chunks_[ended_];
    if (frame->header.kind == Kind::data) {
      entry.error = frame->payload.lost();
    } else if (frame->header.kind == Kind::done) {
      if (!entry.error) entry.error = frame->header.error(frame->text());
      moving_bytes_ -= entry.chunk.load();
      ++ended_;
    }
    spare_.give(std::move(frame));
    return {};
  }

  std::shared_ptr<ChunkSource> source_;
  const std::uint32_t generation_;
  RateEstimator rate_;
  std::optional<LaneFailure> failure_;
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

std::unique_ptr<LaneDriver> PackedPath::make_initiator(AnyLane lane, const DriverSetting& setting,
                                                       RateEstimator::Limits limits,
                                                       std::shared_ptr<ChunkSource> source) {
  // The request for the lane went over this stream, so it needs no probe.
  source->reached();
  return std::make_unique<PackedInitiator>(std::move(lane), setting.generation, limits,
                                           setting.buffers, std::move(source));
}

}  // namespace railio::detail
