#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "deferred.h"

namespace railio::python {

/// Any Completion, with the means to get its result.
struct Work {
  Completion end;
  /// Called with the GIL after a success. If it is empty, the result is None.
  std::function<nb::object()> value{};
  std::optional<Transfer> transfer{};
};

inline Work work_of(const Transfer& transfer) { return {transfer, {}, transfer}; }

template <class T, class Convert>
Work work_of(Pending<T> pending, Convert convert) {
  // `pending` may be the last reference to a session.
  const auto held = std::make_shared<Held<Pending<T>>>(std::move(pending));
  return {**held, [held, convert] { return nb::cast(convert(unwrap((*held)->wait()))); }};
}

template <class T>
Work work_of(Pending<T> pending) {
  return work_of(std::move(pending), [](T value) { return value; });
}

}  // namespace railio::python
