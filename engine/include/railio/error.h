#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tl/expected.hpp>

#include "railio/export.h"

namespace railio {

/// The numbers are part of the wire protocol.
enum class ErrorCode : std::uint8_t {
  invalid_argument = 1,
  not_found = 2,
  denied = 3,
  stale = 4,
  peer_lost = 5,
  deadline = 6,
  cancelled = 7,
  revoked = 8,
  unsupported = 9,
  exhausted = 10,
  device = 11,
  closed = 12,
  /// A wait ran out. Unlike the others, it ends nothing: the work goes on.
  timeout = 13,
};

RAILIO_API std::string_view to_string(ErrorCode code);

struct Error {
  ErrorCode code = ErrorCode::invalid_argument;
  std::string message;
};

/// "code: message"
RAILIO_API std::string to_string(const Error& error);

template <class T>
using Result = tl::expected<T, Error>;
using Status = Result<void>;

}  // namespace railio

/// What Result::value() throws. Unlike the general one, it says what went wrong.
template <>
class tl::bad_expected_access<railio::Error> : public std::runtime_error {
 public:
  explicit bad_expected_access(railio::Error error)
      : std::runtime_error(to_string(error)), error_(std::move(error)) {}
  const railio::Error& error() const { return error_; }

 private:
  railio::Error error_;
};
