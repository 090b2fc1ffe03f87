#include "engine/runtime/logger.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/sinks/stdout_sinks.h>

#include "engine/base/mutex.h"

namespace railio::detail {
namespace {

/// By LogLevel.
constexpr std::array spdlog_levels = {spdlog::level::debug, spdlog::level::info,
                                      spdlog::level::warn, spdlog::level::err, spdlog::level::off};

spdlog::level::level_enum to_spdlog(LogLevel level) {
  return spdlog_levels[std::min(static_cast<std::size_t>(level), spdlog_levels.size() - 1)];
}

struct ProcessLog {
  /// It changes in one store, so a fork never finds it half set.
  std::unique_ptr<LogSink> sink;
  spdlog::sinks::stderr_sink_st standard_error;
};

ProcessLog& process_log() {
  // Never destroyed: an engine may still log while statics are torn down.
  static auto* const instance = new ProcessLog;
  return *instance;
}

void write_line(spdlog::level::level_enum level, const std::string& line) noexcept try {
  ProcessLog& out = process_log();
  const std::lock_guard lock(process_mutex<ProcessLog>());
  if (!out.sink) return out.standard_error.log({"railio", level, line});
  (*out.sink)(
      static_cast<LogLevel>(std::ranges::find(spdlog_levels, level) - spdlog_levels.begin()), line);
} catch (...) {
  // A sink that throws costs this line alone.
  return;
}

class QueuedSink final : public spdlog::sinks::base_sink<spdlog::details::null_mutex> {
 public:
  explicit QueuedSink(SerialQueue& output) : output_(output) {}

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    std::string line = fmt::format("{}: {}", message.logger_name, message.payload);
    // Names and texts from peers must not forge lines or drive the terminal.
    std::ranges::replace_if(
        line, [](unsigned char c) { return c < ' '; }, ' ');
    output_.post([level = message.level, line = std::move(line)] { write_line(level, line); });
  }
  void flush_() override {}

  SerialQueue& output_;
};

}  // namespace

// Not in spdlog's registry, which belongs to the application.
Logger::Logger(const std::string& engine, LogLevel threshold, SerialQueue& output)
    : logger_(std::make_shared<spdlog::logger>(engine, std::make_shared<QueuedSink>(output))) {
  logger_->set_level(to_spdlog(threshold));
  // A lack of memory costs one line. The default handler would write to standard error.
  logger_->set_error_handler([](const std::string& /*what*/) {});
}

bool Logger::is_enabled(LogLevel level) const {
  return level < LogLevel::off && logger_->should_log(to_spdlog(level));
}

void Logger::write(LogLevel level, std::string_view text) const noexcept try {
  if (is_enabled(level)) logger_->log(to_spdlog(level), spdlog::string_view_t(text));
} catch (...) {
  return;
}

}  // namespace railio::detail

void railio::set_log_sink(LogSink sink) {
  auto held = sink ? std::make_unique<LogSink>(std::move(sink)) : nullptr;
  const std::lock_guard lock(detail::process_mutex<detail::ProcessLog>());
  detail::process_log().sink.swap(held);
}
