#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <string>
#include <vector>

#include "railio/options.h"

namespace railio::bench {

/// Runs a command whose arguments have been parsed, and gives the exit status.
using Runner = std::function<int()>;

Runner declare_bench(CLI::App& command);
Runner declare_topo(CLI::App& command);
Runner declare_doctor(CLI::App& command);

/// Engine options, as "name=value". A later one wins.
using Settings = std::vector<std::string>;

inline Settings operator+(Settings a, const Settings& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

/// A flag that stands for one option.
CLI::Option* add_setting(CLI::App& command, const char* flag, const char* option,
                         Settings& settings, const char* help);
/// "-o NAME=VALUE", which loses to a flag of the option's own.
CLI::Option* add_any_setting(CLI::App& command, Settings& settings, const char* help);
Options options_from(const Settings& settings);

inline std::string not_empty(const std::string& text) { return text.empty() ? "it is empty" : ""; }

}  // namespace railio::bench
