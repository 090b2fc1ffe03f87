#pragma once

#include <algorithm>
#include <cmath>

#include "control/messages.h"
#include "engine/base/errors.h"
#include "railio/lane.h"
#include "railio/limits.h"
#include "topology/ranking.h"

/// Between the control plane's types and the engine's.
namespace railio::detail {

inline Error to_error(const control::Fault& fault) {
  using enum control::Reason;
  switch (fault.reason) {
    case denied:
      return {ErrorCode::denied, fault.text};
    case stale:
      return {ErrorCode::stale, fault.text};
    case unsupported:
      return {ErrorCode::unsupported, fault.text};
    case exhausted:
      return {ErrorCode::exhausted, fault.text};
    case timed_out:
      return {ErrorCode::deadline, fault.text};
    case bad_address:
      return {ErrorCode::invalid_argument, fault.text};
    case malformed:
    case unreachable:
    case refused:
    case ended:
      break;
  }
  return {ErrorCode::peer_lost, fault.text};
}

inline control::WireStatus to_wire(const std::optional<Error>& error) {
  if (!error) return {};
  return {static_cast<std::uint8_t>(error->code), error->message.substr(0, 4096)};
}

inline std::optional<Error> error_of(const control::WireStatus& status) {
  return peer_error(status.code, status.text);
}

/// For a time that is above 0. One that is too long to count stays so.
inline std::uint64_t to_microseconds(Seconds time) {
  return static_cast<std::uint64_t>(std::min(std::ceil(time.count() * 1e6), 1e18));
}

inline tl::unexpected<Error> wrong_in_introduction(std::string_view field, std::uint64_t value) {
  return fail(ErrorCode::peer_lost, "its introduction is malformed: {} is {}", field, value);
}

inline Status check(const control::RailsChanged& rails) {
  if (rails.hosts.size() > 4 * limits::rails)
    return wrong_in_introduction("the count of addresses", rails.hosts.size());
  for (const control::BackendOffer& offer : rails.backends) {
    if (const std::size_t count = std::max(offer.rails.size(), offer.costs.size());
        count > limits::rails)
      return wrong_in_introduction("the count of rails", count);
  }
  return {};
}

inline Status check(const control::Introduction& introduction) {
  const auto wrong = wrong_in_introduction;
  if (introduction.name.size() > limits::name_bytes)
    return wrong("the name's length", introduction.name.size());
  if (introduction.incarnation == 0) return wrong("the incarnation", 0);
  if (introduction.frame_bytes < 4096) return wrong("frame_bytes", introduction.frame_bytes);
  return check(control::RailsChanged{introduction.backends, introduction.hosts});
}

}  // namespace railio::detail
