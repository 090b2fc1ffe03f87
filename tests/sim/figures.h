#pragma once

#include <cstddef>

/// Measurements in simulated time, on simulated NICs. Each prints its figures, and says whether
/// they meet their targets.
namespace railio::sim {

bool measure_failover();
bool measure_scale(std::size_t nodes);
/// In real time: what one core posts to a NIC that completes at once.
bool measure_posting();
/// What the checks for overlap and of scopes cost.
bool measure_checks();
/// What waiting threads cost small transfers, and what idle peers and open leases do.
bool measure_waiters();
bool measure_idle();
/// In real time: how posting scales from one worker to two.
bool measure_workers();

}  // namespace railio::sim
