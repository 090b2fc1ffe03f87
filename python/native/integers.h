#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>

#include "calls.h"

namespace railio::python {

/// One integer, or a list, a range, an array or a tensor of them, for the length of a call. `what`
/// names the argument in an error.
class IntegersOf {
 public:
  IntegersOf(nb::handle object, const char* what) : object_(object), what_(what) {}

  // The results may point into memory that this object keeps alive.
  Integers any();
  /// One integer is refused.
  IntegerList list();
  /// None leaves the list out.
  Selection selection();

 private:
  /// Empty if the object is a single integer.
  std::optional<IntegerList> values();

  nb::handle object_;
  const char* what_;
  /// Keeps an array's items in place.
  std::shared_ptr<void> hold_;
};

std::uint64_t number_of(nb::handle object, const char* what,
                        std::uint64_t most = std::numeric_limits<std::uint64_t>::max());

template <class T>
std::optional<T> optional_number(nb::handle object, const char* what) {
  if (object.is_none()) return std::nullopt;
  return static_cast<T>(number_of(object, what, std::numeric_limits<T>::max()));
}

}  // namespace railio::python
