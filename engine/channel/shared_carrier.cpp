#include "engine/channel/channel_driver.h"

namespace railio::detail {
namespace {

class SharedChannelDriver final : public ChannelDriver {
 public:
  SharedChannelDriver(std::unique_ptr<SharedLane> lane, ChannelDriverSetting setting)
      : ChannelDriver(std::move(setting)), lane_(std::move(lane)) {}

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

std::unique_ptr<ChannelDriver> make_shared_driver(std::unique_ptr<SharedLane> lane,
                                                  ChannelDriverSetting setting) {
  return std::make_unique<SharedChannelDriver>(std::move(lane), std::move(setting));
}

}  // namespace railio::detail
