#pragma once

#include <fmt/core.h>

#include <string>
#include <utility>

#include "railio/log.h"

namespace railio::detail {

/// One engine's log. Safe from any thread.
class Logger {
 public:
  Logger(std::string engine, LogLevel threshold)
      : engine_(std::move(engine)), threshold_(threshold) {}

  void write(LogLevel level, std::string_view text) const noexcept;

  template <class... Args>
  void operator()(LogLevel level, fmt::format_string<Args...> format, Args&&... args) const {
    if (level >= threshold_) write(level, fmt::format(format, std::forward<Args>(args)...));
  }

 private:
  std::string engine_;
  LogLevel threshold_;
};

}  // namespace railio::detail
