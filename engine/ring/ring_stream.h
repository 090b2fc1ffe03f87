#pragma once

#include <memory>

#include "railio/lane.h"

namespace railio::detail {

/// The LaneSpec::shared_bytes that stream_over() needs.
std::size_t ring_stream_bytes();

/// A byte stream through a credit ring in each direction. `lane` is not connected yet.
std::unique_ptr<StreamLane> stream_over(std::unique_ptr<SharedLane> lane, bool initiator);

}  // namespace railio::detail
