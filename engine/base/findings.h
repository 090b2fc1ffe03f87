#pragma once

#include <string>
#include <utility>

#include "railio/doctor.h"

namespace railio::detail {

/// An error's text is its cause and then, after a semicolon, what to try. `fix` is for one that
/// does not say.
inline Finding finding_from(Health health, std::string check, std::string subject,
                            const Error& error, std::string fix) {
  const std::string& text = error.message;
  std::size_t depth = 0;
  for (std::size_t at = 0; at + 2 < text.size(); ++at) {
    if (text[at] == '(') ++depth;
    if (text[at] == ')' && depth > 0) --depth;
    if (text[at] != ';' || depth > 0) continue;
    return {health, std::move(check), std::move(subject), text.substr(0, at), text.substr(at + 2)};
  }
  return {health, std::move(check), std::move(subject), text, std::move(fix)};
}

}  // namespace railio::detail
