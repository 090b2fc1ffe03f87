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

/// Ends a run. A command has nothing to do about an error but to report it.
class Failure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An argument or an option is wrong, or names something that cannot serve.
class Mistake : public Failure {
 public:
  using Failure::Failure;
};

class WrongByte : public Failure {
 public:
  using Failure::Failure;
};

/// The exit status after a Mistake.
inline constexpr int usage_error = 2;

template <class T>
T must(Result<T> result) {
  if (!result && result.error().code == ErrorCode::invalid_argument)
    throw Mistake(to_string(result.error()));
  if (!result) throw Failure(to_string(result.error()));
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

}  // namespace railio::bench
