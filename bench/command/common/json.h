#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace railio::bench {

using Json = nlohmann::ordered_json;

/// Names come from files and from peers, and may not be UTF-8.
inline std::string to_text(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace railio::bench
