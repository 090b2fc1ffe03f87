#pragma once

#include <string>

#include "command/common/settings.h"
#include "railio/railio.h"

namespace railio::bench {

/// Prints its endpoint, and serves initiators until it is killed or, if `until_input_ends`, until
/// standard input closes. `command` is the one that it tells people to connect with.
void serve(std::string_view command, const Settings& settings, bool json, bool until_input_ends);

}  // namespace railio::bench
