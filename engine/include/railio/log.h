#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "railio/export.h"

namespace railio {

enum class LogLevel : std::uint8_t { debug, info, warning, error, off };

using LogSink = std::function<void(LogLevel level, std::string_view line)>;

/// Sends every engine's log to `sink`, or back to standard error if it is empty. The sink is called
/// from any thread, one call at a time. It must not call into railio, and any call into railio may
/// wait for it. If it throws, that line is lost.
RAILIO_API void set_log_sink(LogSink sink);

}  // namespace railio
