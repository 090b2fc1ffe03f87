#pragma once

#include <deque>

#include "backends/rdma/rail.h"

/// Turns completion and asynchronous events into BackendNews. Each call does bounded work, and
/// acknowledges at once, since destroying a queue waits for that.
namespace railio::rdma {

void take_completion_events(const Device& device, ibv_comp_channel* channel, BackendNews& news);
void take_async_events(Device& device, const std::deque<Rail>& rails, BackendNews& news);

}  // namespace railio::rdma
