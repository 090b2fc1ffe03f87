#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "railio/error.h"
#include "railio/types.h"

namespace railio {

/// A peer's transfer has ended. With no `error`, its bytes are visible.
struct Notification {
  std::string sender;
  Bytes payload;
  std::optional<Error> error;
  std::uint64_t sender_id = 0;
};

/// A peer that this engine connected to has gone, or one connected to it has gone without closing.
/// Its lanes are closed by now.
struct PeerLost {
  std::string name;
  std::uint64_t id = 0;
  Error error;
};

/// A transfer or a lease that was given a tag is final.
struct Finished {
  std::uint64_t tag = 0;
  std::optional<Error> error;
};

using Event = std::variant<Notification, PeerLost, Finished>;

}  // namespace railio
