#include "engine/base/errors.h"

#include <array>

namespace railio {

std::string_view to_string(ErrorCode code) {
  static constexpr std::array<std::string_view, 14> names = {
      "unknown",   "invalid_argument", "not_found", "denied",  "stale",
      "peer_lost", "deadline",         "cancelled", "revoked", "unsupported",
      "exhausted", "device",           "closed",    "timeout"};
  const auto index = static_cast<std::size_t>(code);
  return names[index < names.size() ? index : 0];
}

std::string to_string(const Error& error) {
  return fmt::format("{}: {}", to_string(error.code), error.message);
}

const char* detail::current_exception_text() noexcept {
  try {
    throw;
  } catch (const std::exception& error) {
    return error.what();
  } catch (...) {
    return "an exception of an unknown type";
  }
}

Error detail::current_exception_error() {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    return {ErrorCode::exhausted, "out of memory"};
  } catch (...) {
    return make_error(ErrorCode::device, "an exception was thrown: {}", current_exception_text());
  }
}

std::optional<Error> detail::peer_error(std::uint8_t code, std::string_view text) {
  if (code == 0) return std::nullopt;
  // `timeout` would tell the caller that the work goes on.
  if (code == static_cast<std::uint8_t>(ErrorCode::timeout))
    code = static_cast<std::uint8_t>(ErrorCode::deadline);
  const bool known = code < static_cast<std::uint8_t>(ErrorCode::timeout);
  return Error{known ? static_cast<ErrorCode>(code) : ErrorCode::device,
               std::string(text.substr(0, 4096))};
}

}  // namespace railio
