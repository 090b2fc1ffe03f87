#include "engine/base/logger.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <algorithm>
#include <array>

#include "engine/base/process_mutex.h"

namespace railio {
namespace {

struct Output {
  /// It changes in one store, so a fork never finds it half set.
  std::unique_ptr<LogSink> sink;
  // Not in spdlog's registry, which belongs to the application.
  spdlog::logger standard_error{"railio", std::make_shared<spdlog::sinks::stderr_sink_st>()};

  Output() { standard_error.set_level(spdlog::level::trace); }
};

Output& output() {
  // Never destroyed: an engine may still log while statics are torn down.
  static auto* const instance = new Output;
  return *instance;
}

}  // namespace

void set_log_sink(LogSink sink) {
  auto held = sink ? std::make_unique<LogSink>(std::move(sink)) : nullptr;
  const std::lock_guard lock(detail::process_mutex<Output>());
  output().sink.swap(held);
}

void detail::Logger::write(LogLevel level, std::string_view text) const noexcept try {
  static constexpr std::array levels = {spdlog::level::debug, spdlog::level::info,
                                        spdlog::level::warn, spdlog::level::err};
  if (level < threshold_ || level >= LogLevel::off) return;
  std::string line = fmt::format("{}: {}", engine_, text);
  // Names and texts from peers must not forge lines or drive the terminal.
  std::ranges::replace_if(
      line, [](unsigned char c) { return c < ' '; }, ' ');
  Output& out = output();
  const std::lock_guard lock(process_mutex<Output>());
  if (out.sink) {
    (*out.sink)(level, line);
  } else {
    out.standard_error.log(levels[static_cast<std::size_t>(level)], spdlog::string_view_t(line));
  }
} catch (...) {
  // A sink that throws, or a lack of memory, costs this line alone.
  return;
}

}  // namespace railio
