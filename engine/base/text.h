#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/errors.h"
#include "railio/types.h"

/// Values as people type them. Blanks around a value, and case, do not matter.
namespace railio::detail {

std::string_view trimmed(std::string_view text);
std::string lowered(std::string_view text);

std::optional<std::uint64_t> read_size(std::string_view text);
/// A bare number is seconds.
std::optional<Seconds> read_time(std::string_view text);
std::optional<bool> read_flag(std::string_view text);
std::vector<std::string> read_names(std::string_view text,
                                    std::string_view separators = ",; \t\r\n");
/// The text without the blanks around any of `signs`.
std::string strip_blanks_around(std::string_view text, std::string_view signs);

/// `what` is, for example, "a region's name".
Status check_name(std::string_view what, std::string_view name);

std::string joined(const std::vector<std::string>& items, std::string_view separator = ", ");

}  // namespace railio::detail
