#pragma once

#include "engine/ring/relay.h"
#include "engine/transport/lane_driver.h"
#include "engine/transport/rail_table.h"
#include "engine/transport/rate_estimator.h"

/// The drivers of a channel's lane. The ring's protocol is the Relay's; these only do its I/O.
namespace railio::detail {

/// Written by the driver, and read once the driver is destroyed.
struct ChannelDriverReport {
  bool moved_bytes = false;
  bool stalled = false;
  /// The peer broke the protocol, so another lane would not help.
  bool protocol_error = false;
};

struct ChannelDriverSetting {
  RateEstimator::Limits limits;
  RailCounters& counters;
  /// It outlives the driver.
  ChannelDriverReport& report;
  /// Called from settle(), after the rings' counts may have moved.
  std::function<void()> moved;
};

class ChannelDriver : public LaneDriver {
 public:
  explicit ChannelDriver(ChannelDriverSetting setting) : setting_(std::move(setting)) {}
  void settle() override { setting_.moved(); }

 protected:
  /// For the result of validating the peer's input: reports an error as a protocol error.
  template <class T>
  Result<T> checked(Result<T> result) const {
    setting_.report.protocol_error |= !result;
    return result;
  }

  const ChannelDriverSetting setting_;
};

/// Whether a connected lane has what a direct driver needs.
Status check_for_rings(const DirectLane& lane);
/// Writes into the peer's ring, under `peer_keys`, which cover it.
std::unique_ptr<ChannelDriver> make_direct_driver(std::unique_ptr<DirectLane> lane, Relay relay,
                                                  RailKeys peer_keys, ChannelDriverSetting setting);
std::unique_ptr<ChannelDriver> make_stream_driver(std::unique_ptr<StreamLane> lane, Relay relay,
                                                  ChannelDriverSetting setting);

/// The rings are in the lane's memory, so the driver only listens for the peer's wake-ups.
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

}  // namespace railio::detail
