#pragma once

#include <cstdint>
#include <string>
#include <tl/expected.hpp>
#include <utility>

#include "engine/base/time.h"

namespace railio::control {

using detail::Duration;
using detail::TimePoint;

/// Why a connection, or an attempt at one, ended. The numbers travel in Refusal.
enum class Reason : std::uint8_t {
  malformed = 1,
  denied = 2,
  stale = 3,
  unsupported = 4,
  exhausted = 5,
  unreachable = 6,
  timed_out = 7,
  /// An address or an endpoint from the caller cannot be used.
  bad_address = 8,
  /// The host answers, and nothing listens on that port.
  refused = 9,
  /// The other end has closed the connection, and so knows that it has ended.
  ended = 10,
};

/// Whether another attempt may well end otherwise.
inline bool may_pass(Reason reason) {
  using enum Reason;
  return reason == unreachable || reason == ended || reason == timed_out || reason == exhausted;
}

struct Fault {
  Reason reason = Reason::malformed;
  std::string text;
};

template <class T>
using Expected = tl::expected<T, Fault>;

inline tl::unexpected<Fault> fault(Reason reason, std::string text) {
  return tl::unexpected(Fault{reason, std::move(text)});
}

}  // namespace railio::control
