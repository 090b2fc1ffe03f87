#pragma once

#include "engine/ring/relay.h"
#include "engine/transport/lane_driver.h"
#include "engine/transport/rail_table.h"
#include "engine/transport/rate_estimator.h"

/// The drivers of a channel's lane. The ring's protocol is the Relay's; these only do its I/O.
namespace railio::detail {

/// Written by the carrier, and read once it is destroyed.
struct CarrierReport {
  bool moved_bytes = false;
  bool stalled = false;
  /// Its failure is the peer's error, so another lane would be no help.
  bool protocol_error = false;
};

struct CarrierSetting {
  RateEstimator::Limits limits;
  RailCounters& counters;
  /// It outlives the carrier.
  CarrierReport& report;
  /// With the engine's lock, after the rings' counts may have moved.
  std::function<void()> moved;
};

class Carrier : public LaneDriver {
 public:
  explicit Carrier(CarrierSetting setting) : setting_(std::move(setting)) {}
  void settle() override { setting_.moved(); }

 protected:
  /// For what the peer has said.
  template <class T>
  Result<T> checked(Result<T> result) const {
    setting_.report.protocol_error |= !result;
    return result;
  }

  const CarrierSetting setting_;
};

/// Whether a connected lane has what a direct carrier needs.
Status check_for_rings(const DirectLane& lane);
/// Writes into the peer's ring, under `peer_keys`, which cover it.
std::unique_ptr<Carrier> make_direct_carrier(std::unique_ptr<DirectLane> lane, Relay relay,
                                             RailKeys peer_keys, CarrierSetting setting);
std::unique_ptr<Carrier> make_stream_carrier(std::unique_ptr<StreamLane> lane, Relay relay,
                                             CarrierSetting setting);
/// The rings are in the lane's memory, so it only listens for the bell.
std::unique_ptr<Carrier> make_shared_carrier(std::unique_ptr<SharedLane> lane,
                                             CarrierSetting setting);

}  // namespace railio::detail
