// How calls cross between Python and the engine: errors, the GIL and waits.
//
// No thread of an engine ever takes the GIL. So a call that takes the engine's lock, and does not
// wait, may keep it.
#pragma once

#include <nanobind/nanobind.h>
#include <railio/railio.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

namespace railio::python {

namespace nb = nanobind;

/// A railio.Error or a TimeoutError, not raised; or None.
nb::object exception_for(const std::optional<Error>& error);
[[noreturn]] void raise(const Error& error);
[[noreturn]] void raise_invalid(std::string why);

template <class T>
T unwrap(Result<T> result) {
  if (!result) raise(result.error());
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

std::string type_of(nb::handle object);
nb::bytes to_bytes(ByteView bytes);
/// Peers' texts need not be UTF-8.
nb::str to_text(std::string_view text);

/// Wraps a call of Python's C interface that takes the GIL, or may run Python code. At exit,
/// Python before 3.14 ends a daemon thread there by unwinding, which would abort the process. Later
/// ones park it, as this does.
template <class Call>
auto or_park(Call call) {
  try {
    return call();
  } catch (...) {
    for (;;) pause();
  }
}

/// Calls `name` of a module of the package.
nb::object call_python(const char* module, const char* name, const nb::tuple& arguments);

/// Releases the GIL while it lives.
class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    or_park([this] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_;
};

template <class Call>
auto without_gil(Call call) {
  const WithoutGil released;
  return call();
}

/// In seconds. None means no limit.
using Timeout = std::optional<double>;

/// Calls `attempt(time)` until it gives something but the error `timeout`, or the time is up. Only
/// a first attempt with no time keeps the GIL, and signal handlers run between the others.
template <class Attempt>
auto wait_interruptibly(Timeout timeout, Attempt attempt) {
  using Clock = std::chrono::steady_clock;
  constexpr Seconds between_signals(0.05);
  const Seconds allowed(timeout.value_or(forever.count()));
  if (!(allowed.count() >= 0)) {
    raise_invalid("timeout is " + std::to_string(allowed.count()) +
                  "; it must not be negative or NaN");
  }

  auto result = attempt(Seconds(0));
  const auto ran_out = [&] { return !result && result.error().code == ErrorCode::timeout; };
  if (!ran_out()) return result;
  const auto start = Clock::now();
  for (Seconds left = allowed; ran_out() && left.count() > 0;
       left = allowed - (Clock::now() - start)) {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    result = without_gil([&] { return attempt(std::min(left, between_signals)); });
  }
  return result;
}

/// For `wait_interruptibly`, turns a call's ready flag into a status.
inline Status timeout_unless(bool ready, const char* otherwise) {
  return ready ? Status() : tl::unexpected(Error{ErrorCode::timeout, otherwise});
}

}  // namespace railio::python
