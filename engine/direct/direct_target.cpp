#include "engine/direct/direct_lanes.h"
#include "engine/direct/send_queue.h"

namespace railio::detail {
namespace {

constexpr std::size_t answers_in_a_chain = 64;

/// Answers each marker, in order, once the writes before it are visible.
class DirectTarget final : public LaneDriver {
 public:
  DirectTarget(std::unique_ptr<DirectLane> lane, std::uint32_t generation,
               std::unique_ptr<TargetHost> host)
      : host_(std::move(host)), queue_(std::move(lane), generation, answers_in_a_chain) {}

  Lane& lane() override { return queue_.lane(); }

  Result<Activity> progress(TimePoint /*now*/) override {
    const Harvest& harvest = queue_.reap();
    if (harvest.failure) return fail(*harvest.failure);
    Activity activity =
        harvest.completed.empty() && harvest.messages.empty() ? Activity::idle : Activity::worked;
    for (const LaneMessage& message : harvest.messages) RAILIO_TRY(admit(message));
    for (; !markers_.empty() && queue_.has_room(); markers_.pop()) {
      const auto visible = markers_.front().barrier.passed();
      RAILIO_TRY(visible);
      if (!*visible) {
        activity |= Activity::waiting;
        break;
      }
      answer(markers_.front());
    }
    if (queue_.chain_length() == 0) return activity;
    RAILIO_TRY(queue_.post());
    return Activity::worked;
  }

 private:
  struct Marker {
    LaneHeader header;
    Bytes note;
    GpuBarrier barrier;
  };

  Status admit(const LaneMessage& message) {
    const auto received = queue_.open(message, LaneHeader::Kind::marker);
    RAILIO_TRY(received);
    if (markers_.size() == queue_.limits().messages) {
      return protocol_error("it sent more markers than it has credit for");
    }
    Marker& marker = markers_.claim();
    marker.header = received->header;
    marker.note.assign(received->text.begin(), received->text.end());
    marker.barrier.start(queue_.lane(), marker.header.value);
    return {};
  }

  void answer(const Marker& marker) {
    std::optional<Error> refusal;
    if (const LaneHeader& header = marker.header; header.notification != 0) {
      refusal = error_of(host_->deliver(header.notification, header.lease, marker.note));
    }
    queue_.add_message(0, marker.header.answer(refusal),
                       refusal ? as_bytes(refusal->message) : ByteView());
  }

  std::unique_ptr<TargetHost> host_;
  SendQueue queue_;
  Ring<Marker> markers_;
};

}  // namespace

std::unique_ptr<LaneDriver> make_direct_target(std::unique_ptr<DirectLane> lane,
                                               std::uint32_t generation,
                                               std::unique_ptr<TargetHost> host) {
  return std::make_unique<DirectTarget>(std::move(lane), generation, std::move(host));
}

}  // namespace railio::detail
