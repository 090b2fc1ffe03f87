#pragma once

#include "engine/runtime/platform.h"

namespace railio::detail {

/// "roctx" or "nvtx", in any case.
Result<Tracer> load_tracer(std::string_view name);

}  // namespace railio::detail
