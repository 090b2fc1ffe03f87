#pragma once

#include <fmt/core.h>

#include <optional>
#include <system_error>
#include <utility>

#include "railio/error.h"

namespace railio::detail {

template <class... Args>
Error make_error(ErrorCode code, fmt::format_string<Args...> format, Args&&... args) {
  return {code, fmt::format(format, std::forward<Args>(args)...)};
}

template <class... Args>
tl::unexpected<Error> fail(ErrorCode code, fmt::format_string<Args...> format, Args&&... args) {
  return tl::unexpected(make_error(code, format, std::forward<Args>(args)...));
}

inline tl::unexpected<Error> fail(Error error) { return tl::unexpected(std::move(error)); }

/// The same error, with what it happened to in front.
inline Error about(std::string_view subject, const Error& error) {
  return make_error(error.code, "{}: {}", subject, error.message);
}

inline Status to_status(const std::optional<Error>& error) {
  return error ? Status(fail(*error)) : Status();
}

template <class T, class E>
std::optional<E> error_of(const tl::expected<T, E>& result) {
  return result ? std::nullopt : std::optional(result.error());
}

inline tl::unexpected<Error> protocol_error(std::string_view what) {
  return fail(ErrorCode::device, "the peer broke the protocol: {}", what);
}

template <class... Args>
  requires(sizeof...(Args) > 0)
tl::unexpected<Error> protocol_error(fmt::format_string<Args...> format, Args&&... args) {
  return protocol_error(fmt::format(format, std::forward<Args>(args)...));
}

/// tl::expected's own copy is noexcept, and so ends the process if memory runs out.
template <class T, class E>
tl::expected<T, E> copy_of(const tl::expected<T, E>& result) {
  if (!result) return tl::unexpected(result.error());
  if constexpr (std::is_void_v<T>) {
    return {};
  } else {
    return *result;
  }
}

inline std::string errno_text(int number) { return std::system_category().message(number); }

/// Within a catch block: what was thrown, as text that lasts as long as that block.
const char* current_exception_text() noexcept;
Error current_exception_error();

/// For a call that gives a Result, and may throw as well, as a plug-in's may.
template <class Call>
auto catching(Call call) -> decltype(call()) {
  try {
    return call();
  } catch (...) {
    return fail(current_exception_error());
  }
}

/// An error as a peer reported it, with an unknown code or an overlong text made safe. Code 0 is
/// no error.
std::optional<Error> peer_error(std::uint8_t code, std::string_view text);

}  // namespace railio::detail

/// Returns from the calling function if `result` holds an error.
#define RAILIO_TRY(result)                                            \
  do {                                                                \
    if (auto&& railio_tried = (result); !railio_tried) [[unlikely]] { \
      return tl::unexpected(railio_tried.error());                    \
    }                                                                 \
  } while (false)

/// The same, and otherwise declares `name` as a reference to the value.
#define RAILIO_TRY_GET(name, ...)   \
  auto name##_result = __VA_ARGS__; \
  RAILIO_TRY(name##_result);        \
  auto& name = *name##_result  // NOLINT(bugprone-macro-parentheses): `name` is declared
