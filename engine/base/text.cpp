#include "engine/base/text.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>

#include "engine/base/checked.h"
#include "railio/limits.h"

namespace railio::detail {
namespace {

constexpr std::string_view blanks = " \t\r\n";

/// A leading number, and the unit after it.
template <class T>
std::optional<std::pair<T, std::string>> read_quantity(std::string_view text) {
  text = trimmed(text);
  T value{};
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc()) return std::nullopt;
  return std::pair(value, lowered(trimmed({rest, text.data() + text.size()})));
}

std::optional<std::uint64_t> unit_size(std::string_view unit) {
  if (unit.empty() || unit == "b") return 1;
  const std::size_t power = std::string_view("kmgt").find(unit.front());
  unit.remove_prefix(1);
  const bool known = unit.empty() || unit == "b" || unit == "i" || unit == "ib";
  if (power == std::string_view::npos || !known) return std::nullopt;
  return std::uint64_t{1} << (10 * (power + 1));
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

std::string lowered(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return result;
}

std::optional<std::uint64_t> read_size(std::string_view text) {
  if (const auto whole = read_quantity<std::uint64_t>(text)) {
    if (const auto unit = unit_size(whole->second)) {
      const Checked size = Checked(whole->first) * *unit;
      return size.overflowed() ? std::nullopt : std::optional(size.value());
    }
  }
  const auto fraction = read_quantity<double>(text);
  const auto unit = fraction ? unit_size(fraction->second) : std::nullopt;
  if (!fraction || !unit) return std::nullopt;
  const double size = fraction->first * static_cast<double>(*unit);
  if (size >= 0 && size < 0x1p63 && size == std::floor(size))
    return static_cast<std::uint64_t>(size);
  return std::nullopt;
}

std::optional<Seconds> read_time(std::string_view text) {
  const auto quantity = read_quantity<double>(text);
  if (!quantity) return std::nullopt;
  const auto& [value, unit] = *quantity;
  if (unit.empty() || unit == "s") return Seconds(value);
  if (unit == "ms") return Seconds(value / 1e3);
  if (unit == "us") return Seconds(value / 1e6);
  if (unit == "min") return Seconds(value * 60);
  return std::nullopt;
}

std::optional<bool> read_flag(std::string_view text) {
  const std::string word = lowered(trimmed(text));
  if (word == "1" || word == "true" || word == "on" || word == "yes") return true;
  if (word == "0" || word == "false" || word == "off" || word == "no") return false;
  return std::nullopt;
}

std::vector<std::string> read_names(std::string_view text, std::string_view separators) {
  std::vector<std::string> names;
  while (!text.empty()) {
    const std::string_view name = text.substr(0, text.find_first_of(separators));
    if (!name.empty()) names.emplace_back(name);
    text.remove_prefix(std::min(name.size() + 1, text.size()));
  }
  return names;
}

std::string strip_blanks_around(std::string_view text, std::string_view signs) {
  std::string result;
  for (std::size_t at = 0; (at = text.find_first_of(signs)) != std::string_view::npos;) {
    result.append(trimmed(text.substr(0, at))) += text[at];
    text.remove_prefix(at + 1);
  }
  return result.append(trimmed(text));
}

Status check_name(std::string_view what, std::string_view name) {
  if (!name.empty() && name.size() <= limits::name_bytes) return {};
  return fail(ErrorCode::invalid_argument, "{} must have 1 to {} bytes, not {}", what,
              limits::name_bytes, name.size());
}

std::string joined(const std::vector<std::string>& items, std::string_view separator) {
  return fmt::to_string(fmt::join(items, separator));
}

}  // namespace railio::detail
