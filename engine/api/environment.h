#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace railio::detail {

/// The environment variable of an option.
std::string variable_for(std::string_view option);

/// A warning for each RAILIO_ variable that is no option, with the nearest that is.
std::vector<std::string> ignored_variables();

}  // namespace railio::detail
