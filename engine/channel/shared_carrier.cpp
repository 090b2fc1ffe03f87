#include "engine/channel/carriers.h"

namespace railio::detail {
namespace {

class SharedCarrier final : public Carrier {
 public:
  SharedCarrier(std::unique_ptr<SharedLane> lane, CarrierSetting setting)
      : Carrier(std::move(setting)), lane_(std::move(lane)) {}

  Lane& lane() override { return *lane_; }

  // Work makes the worker call settle(), which wakes the callers that wait.
  Result<Activity> progress(TimePoint /*now*/) override {
    return lane_->take_rings().map(
        [](bool rung) { return rung ? Activity::worked : Activity::idle; });
  }

 private:
  const std::unique_ptr<SharedLane> lane_;
};

}  // namespace

std::unique_ptr<Carrier> make_shared_carrier(std::unique_ptr<SharedLane> lane,
                                             CarrierSetting setting) {
  return std::make_unique<SharedCarrier>(std::move(lane), std::move(setting));
}

}  // namespace railio::detail
