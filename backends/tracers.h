#pragma once

#include <string_view>

#include "engine/base/tracer.h"
#include "railio/error.h"

namespace railio::detail {

/// "roctx" or "nvtx", in any case.
Result<Tracer> load_tracer(std::string_view name);

}  // namespace railio::detail
