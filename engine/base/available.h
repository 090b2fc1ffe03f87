#pragma once

#include "engine/base/errors.h"

namespace railio::detail {

/// Why a backend or a path cannot serve some memory or some peer.
struct Unavailable : Error {
  Unavailable(Error error = {}, bool expected = false)
      : Error(std::move(error)), is_expected(expected) {}

  /// The cause is an option or absent hardware, so using the next best is no fallback.
  bool is_expected;
};

template <class T = void>
using Available = tl::expected<T, Unavailable>;

inline tl::unexpected<Unavailable> unsupported(std::string reason) {
  return tl::unexpected(Unavailable({ErrorCode::unsupported, std::move(reason)}));
}

inline tl::unexpected<Unavailable> as_expected(std::string reason) {
  return tl::unexpected(Unavailable({ErrorCode::unsupported, std::move(reason)}, true));
}

/// The Backend contract uses `not_found` for "there is no such hardware, or no such route".
inline Unavailable from_backend(const Error& error) {
  return {error, error.code == ErrorCode::not_found};
}

inline Unavailable about(std::string_view subject, const Unavailable& why) {
  return {about(subject, Error{why.code, why.message}), why.is_expected};
}

}  // namespace railio::detail
