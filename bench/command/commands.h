#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <string>

#include "command/common/settings.h"

namespace railio::bench {

/// Runs a command whose arguments have been parsed, and gives the exit status.
using Runner = std::function<int()>;

Runner declare_bench(CLI::App& command);
Runner declare_topo(CLI::App& command);
Runner declare_doctor(CLI::App& command);

/// A flag that stands for one option.
CLI::Option* add_setting(CLI::App& command, const char* flag, const char* option,
                         Settings& settings, const char* help);
/// Adds "-o NAME=VALUE". An option's own flag overrides it.
CLI::Option* add_any_setting(CLI::App& command, Settings& settings, const char* help);

inline std::string not_empty(const std::string& text) { return text.empty() ? "it is empty" : ""; }

}  // namespace railio::bench
