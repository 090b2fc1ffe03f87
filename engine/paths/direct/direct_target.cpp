#include "engine/paths/direct/direct_path.h"

namespace railio::detail {
namespace {

constexpr std::size_t answers_in_a_chain = 64;

/// Answers each marker, in order, once the writes before it are visible.
class DirectTarget final : public LaneDriver {
 public:
  DirectTarget(std::unique_ptr<DirectLane> lane, std::uint32_t generation, std::uint64_t peer,
               std::unique_ptr<TargetHost> host, FindSlots find_slots)
      : host_(std::move(host)),
        slots_(queue_, *host_, peer, std::move(find_slots)),
        queue_(std::move(lane), generation, answers_in_a_chain) {}

  Lane& lane() override { return queue_.lane(); }

  bool needs_lock() const override { return false; }
  bool stop_disk_work() override { return slots_.stop_disk_work(); }

  Result<Activity> progress(TimePoint /*now*/) override {
    const Harvest& harvest = queue_.reap();
    if (harvest.failure) return fail(*harvest.failure);
    Activity activity =
        harvest.completed.empty() && harvest.messages.empty() ? Activity::idle : Activity::worked;
    for (const LaneMessage& message : harvest.messages) RAILIO_TRY(admit(message));
    for (; !markers_.empty() && queue_.has_room(); markers_.pop()) {
      RAILIO_TRY_GET(visible, markers_.front().barrier.passed());
      if (!visible) {
        activity |= Activity::waiting;
        break;
      }
      answer(markers_.front());
    }
    RAILIO_TRY_GET(served, slots_.progress());
    if (queue_.chain_length() == 0) return activity |= served;
    RAILIO_TRY(queue_.post());
    return Activity::worked;
  }

 private:
  struct Marker {
    LaneHeader header;
    Bytes notification;
    GpuBarrier barrier;
  };

  Status admit(const LaneMessage& message) {
    RAILIO_TRY_GET(received, queue_.open_request(message));
    if (received.header.kind != LaneHeader::Kind::marker) return slots_.admit(received);
    Marker& marker = markers_.claim();
    marker.header = received.header;
    marker.notification.assign(received.text.begin(), received.text.end());
    marker.barrier.start(queue_.lane(), marker.header.value);
    return {};
  }

  void answer(const Marker& marker) {
    std::optional<Error> refusal;
    if (const LaneHeader& header = marker.header; header.notification != 0)
      refusal = error_of(host_->deliver(header.notification, header.lease, marker.notification));
    queue_.add_answer(marker.header.answer(refusal),
                      refusal ? as_bytes(refusal->message) : ByteView());
  }

  std::unique_ptr<TargetHost> host_;
  SlotServer slots_;
  SendQueue queue_;
  Ring<Marker> markers_;
};

}  // namespace

std::unique_ptr<LaneDriver> make_direct_target(std::unique_ptr<DirectLane> lane,
                                               std::uint32_t generation, std::uint64_t peer,
                                               std::unique_ptr<TargetHost> host,
                                               FindSlots find_slots) {
  return std::make_unique<DirectTarget>(std::move(lane), generation, peer, std::move(host),
                                        std::move(find_slots));
}

}  // namespace railio::detail
