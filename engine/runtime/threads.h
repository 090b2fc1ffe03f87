#pragma once

#include <functional>
#include <memory>
#include <thread>

#include "engine/runtime/platform.h"

namespace railio::detail {

/// A thread that takes none of the process's signals.
Result<std::thread> start_thread(const char* name, std::function<void()> body);

/// Adds threads when all are busy, so that one slow driver call or name look-up delays nothing
/// else. All but one end after an idle second.
Result<std::shared_ptr<Executor>> make_helper_threads();

}  // namespace railio::detail
