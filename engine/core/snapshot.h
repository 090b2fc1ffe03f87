#pragma once

#include "railio/stats.h"

namespace railio::detail {

class Core;

/// The engine's counters, with the present state of its parts. It needs the lock.
Stats take_snapshot(const Core& core);

}  // namespace railio::detail
