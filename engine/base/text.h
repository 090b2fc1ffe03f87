#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "railio/types.h"

/// Values as people type them. Blanks around a value, and case, do not matter.
namespace railio::detail {

std::string_view trimmed(std::string_view text);
std::string lowered(std::string_view text);

std::optional<std::uint64_t> read_size(std::string_view text);
/// A bare number is seconds.
std::optional<Seconds> read_time(std::string_view text);
std::optional<bool> read_flag(std::string_view text);
/// Separated by commas or blanks.
std::vector<std::string> read_names(std::string_view text);

std::string joined(const std::vector<std::string>& items, std::string_view separator = ", ");

}  // namespace railio::detail
