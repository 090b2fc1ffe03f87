#pragma once

#include <memory>

#include "engine/runtime/serial_queue.h"
#include "railio/log.h"

namespace spdlog {
class logger;
}

namespace railio::detail {

/// One engine's spdlog logger, behind a header that is quick to compile. Safe from any thread.
class Logger {
 public:
  /// Lines reach the application's sink, or standard error, through `output`.
  Logger(const std::string& engine, LogLevel threshold, SerialQueue& output);

  bool is_enabled(LogLevel level) const;
  void write(LogLevel level, std::string_view text) const noexcept;

  template <class... Args>
  void operator()(LogLevel level, fmt::format_string<Args...> format, Args&&... args) const {
    if (is_enabled(level)) write(level, fmt::format(format, std::forward<Args>(args)...));
  }

 private:
  std::shared_ptr<spdlog::logger> logger_;
};

}  // namespace railio::detail
