#pragma once

#include <stdexcept>

#include "railio/error.h"

namespace railio::test {

/// The value, or an exception that fails the test. Unlike an assertion, it may be used on any
/// thread.
template <class T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error(to_string(result.error()));
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

}  // namespace railio::test
