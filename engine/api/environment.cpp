#include "engine/api/environment.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <numeric>

#include "engine/base/text.h"
#include "railio/options.h"

namespace railio::detail {
namespace {

constexpr std::string_view variable_prefix = "RAILIO_";

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == b[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string variable_for(std::string_view option) {
  std::string variable(variable_prefix);
  for (const char c : option) variable += static_cast<char>(std::toupper(c));
  return variable;
}

std::vector<std::string> ignored_variables() {
  constexpr std::array of_our_tools = {"RAILIO_TESTS_", "RAILIO_COMPARE_", "RAILIO_UCX_"};
  std::vector<std::string> warnings;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string_view name = text.substr(0, std::min<std::size_t>(text.find('='), 64));
    if (!name.starts_with(variable_prefix) ||
        std::ranges::any_of(of_our_tools,
                            [&](const char* start) { return name.starts_with(start); }))
      continue;
    const std::string typed = lowered(name.substr(variable_prefix.size()));
    const std::string nearest =
        variable_for(std::ranges::min(Options::names(), {}, [&](std::string_view option) {
          return edit_distance(typed, option);
        }));
    if (name == "RAILIO_PORT") {
      warnings.emplace_back("RAILIO_PORT is ignored, since each engine needs a port of its own");
    } else if (name != nearest) {
      warnings.push_back(
          fmt::format("{} is no option, and is ignored; the nearest is {}", name, nearest));
    }
  }
  return warnings;
}

}  // namespace railio::detail
