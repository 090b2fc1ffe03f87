#include "engine/paths/packed/frame_reader.h"
#include "engine/paths/packed/frame_writer.h"
#include "engine/paths/packed/packed_path.h"

namespace railio::detail {
namespace {

using Kind = LaneHeader::Kind;

/// Each request's frame turns into its answer.
class PackedTarget final : public LaneDriver, FrameReader::Handler {
 public:
  PackedTarget(AnyLane lane, std::uint32_t generation, BufferPool& buffers,
               std::uint64_t frame_bytes, std::unique_ptr<TargetHost> host,
               FindMapping find_mapping)
      : host_(std::move(host)),
        find_mapping_(std::move(find_mapping)),
        generation_(generation),
        frame_bytes_(frame_bytes),
        writer_(lane, buffers, spare_),
        reader_(lane, generation, buffers, spare_),
        lane_(std::move(lane.stream)) {}

  Lane& lane() override { return *lane_; }

  bool needs_lock() const override { return false; }

  Result<Activity> progress(TimePoint now) override {
    RAILIO_TRY_GET(activity, reader_.pump(*this));
    keep_alive(now);
    RAILIO_TRY_GET(wrote, writer_.flush());
    return activity |= wrote;
  }

  bool stop_disk_work() override { return reader_.stop_disk_work(); }

 private:
  /// A slow disk must not look like a stalled lane.
  void keep_alive(TimePoint now) {
    constexpr Duration interval = std::chrono::milliseconds(50);
    if (!reader_.awaits_disk() || writer_.unsent() > 0) return void(silent_since_ = never);
    silent_since_ = std::min(silent_since_, now);
    if (now - silent_since_ < interval) return;
    FramePtr frame = spare_.take();
    frame->header = {.kind = Kind::waiting, .generation = generation_};
    writer_.push(std::move(frame));
    silent_since_ = now;
  }

  bool has_unsent_frames() const override { return writer_.unsent() > 0; }

  Status admit(Frame& frame) override {
    const LaneHeader& header = frame.header;
    if (header.sequence != admitted_++)
      return protocol_error("a request is out of turn: sequence {}", header.sequence);
    if (reader_.size() + writer_.unsent() >= frames_in_flight + (writer_.holds_keepalive() ? 1 : 0))
      return protocol_error("it has over {} requests unanswered", frames_in_flight);
    const Status bound = bind(frame);
    return bound ? Status() : protocol_error(bound.error().message);
  }

  Status bind(Frame& frame) {
    const LaneHeader& header = frame.header;
    if ((header.kind == Kind::write || header.kind == Kind::read) && header.value <= frame_bytes_)
      return frame.payload.bind(header, frame.layout(), *host_);
    // Only the source's owner knows that the source stayed open, so these carry no notification.
    if (header.kind == Kind::copy && header.notification == 0) {
      if (!frame.mapped) frame.mapped = std::make_unique<MappedCopy>();
      return frame.mapped->bind(header, frame.layout(), *host_, find_mapping_);
    }
    if (header.kind == Kind::check && header.notification == 0 && header.value == 0) {
      const ChunkResult<> checked = check_sources(frame.layout(), header.lease, *host_);
      if (!checked) frame.payload.lose(checked.error());
      return {};
    }
    return fail(ErrorCode::invalid_argument,
                "a request is malformed: kind {}, {} bytes, notification {}",
                static_cast<int>(header.kind), header.value, header.notification);
  }

  Status finish(FramePtr frame) override {
    LaneHeader& header = frame->header;
    std::optional<ChunkError> error =
        frame->is_copy() ? frame->mapped->error() : frame->payload.lost();
    if (error) error = host_->report(std::move(*error));
    if (!error && !frame->is_copy() && header.value > 0)
      host_->count_served(header.value, (header.code & LaneHeader::ends_transfer) != 0 ? 1 : 0);
    if (header.kind == Kind::read && !error) {
      const std::uint64_t bytes = header.value;
      header = header.answer(std::nullopt);
      header.kind = Kind::data;
      header.value = bytes;
      frame->body.clear();
    } else {
      if (!error && header.notification != 0)
        error = error_of(host_->deliver(header.notification, header.lease, frame->text()));
      frame->become_answer(std::move(error));
    }
    writer_.push(std::move(frame));
    return {};
  }

  std::unique_ptr<TargetHost> host_;
  const FindMapping find_mapping_;
  const std::uint32_t generation_;
  const std::uint64_t frame_bytes_;
  SpareFrames spare_;
  FrameWriter writer_;
  FrameReader reader_;
  std::unique_ptr<StreamLane> lane_;
  std::uint32_t admitted_ = 0;
  TimePoint silent_since_ = never;
};

}  // namespace

std::unique_ptr<LaneDriver> make_packed_target(AnyLane lane, std::uint32_t generation,
                                               BufferPool& buffers, std::uint64_t frame_bytes,
                                               std::unique_ptr<TargetHost> host,
                                               FindMapping find_mapping) {
  return std::make_unique<PackedTarget>(std::move(lane), generation, buffers, frame_bytes,
                                        std::move(host), std::move(find_mapping));
}

}  // namespace railio::detail
