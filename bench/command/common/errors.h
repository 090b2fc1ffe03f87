#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

#include "railio/error.h"

namespace railio::bench {

template <class... Args>
tl::unexpected<Error> fail(ErrorCode code, fmt::format_string<Args...> format, Args&&... args) {
  return tl::unexpected(Error{code, fmt::format(format, std::forward<Args>(args)...)});
}

/// Ends a run. The command cannot recover from an error, so it only reports it.
class Failure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An argument or an option is wrong, or names something unusable.
class UsageError : public Failure {
 public:
  using Failure::Failure;
};

class WrongByte : public Failure {
 public:
  using Failure::Failure;
};

/// The exit status after a UsageError.
inline constexpr int usage_error = 2;

/// Returns the value, or throws the error.
template <class T>
T must(Result<T> result) {
  if (!result && result.error().code == ErrorCode::invalid_argument)
    throw UsageError(to_string(result.error()));
  if (!result) throw Failure(to_string(result.error()));
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

}  // namespace railio::bench
