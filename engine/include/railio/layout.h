#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "railio/gpu.h"
#include "railio/integers.h"
#include "railio/types.h"

namespace railio {

/// One side of a paged transfer. Row `r` of page `i` starts at
/// `offset + indices[i] * stride + r * row_stride`.
struct Pages {
  IntegerList indices;
  /// `stride` and `offset` hold one value, or one for each pair of the session.
  Integers stride;
  Integers offset = 0;
  /// One value for each dimension of `rows`, outermost first. With none, rows lie back to back.
  Integers row_stride{};
};

/// How a transfer runs. Everything is captured at the call.
struct How {
  /// Reaches the peer's poll() once the bytes are visible, or with the error if the transfer fails.
  std::optional<ByteView> notify{};
  /// The token of a lease that the peer gave. If the transfer fails, or is refused at the call,
  /// that lease ends badly. Its notification goes to the lease, after all earlier transfers under
  /// it.
  std::optional<std::string_view> lease{};
  /// Counted from the call; it may be `forever`.
  Seconds deadline{60};
  /// Nothing moves until this GPU work has ended.
  std::optional<After> after{};
  /// Reports the end through this engine's poll(), as Finished.
  std::optional<std::uint64_t> tag{};
  /// With `notify` and `lease`: the count of notifications, from all holders, that ends the lease.
  std::optional<std::uint32_t> expect{};
  /// Skips the check that no destination overlaps another, or a source in the same engine. Where
  /// any do, their bytes are undefined.
  bool allow_overlap = false;
  Priority priority = Priority::normal;
  /// Success also means that what it wrote to files has reached stable storage.
  bool durable = false;
};

}  // namespace railio
