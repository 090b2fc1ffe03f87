#pragma once

#include <cstdint>
#include <vector>

#include "engine/base/checked.h"
#include "engine/plan/plan.h"
#include "railio/error.h"
#include "railio/gpu.h"
#include "railio/types.h"

namespace railio::detail {

/// One side of one chunk: `length` bytes of the segments' pages, from `skip` bytes into the first.
/// It stands alone, so a chunk can go down any lane and the target keeps no state for a transfer.
struct Slice {
  static constexpr std::uint32_t max_segments = GpuCopy::max_segments;
  static constexpr std::uint32_t max_pages = GpuCopy::max_indices;
  /// Ten bytes for each number, at worst.
  static constexpr std::size_t max_encoded_bytes = 10 * (3 + max_pages + 15 * max_segments);

  std::vector<Segment> segments;
  std::vector<std::uint64_t> indices;
  std::uint64_t skip = 0;
  std::uint64_t length = 0;

  /// Becomes a range that cut() gave. Segment::region is the pair, and bases are offsets.
  void assign(const Plan& plan, Range range, Side side);

  /// Appends all but `length`, which travels in the frame's header.
  void encode(Bytes& out) const;
  /// Checks everything but the regions' bounds.
  Status decode(ByteView bytes, std::uint64_t payload_bytes);

  /// Just past the last byte of any of the segment's pages.
  Checked reach(const Segment& segment) const;
};

}  // namespace railio::detail
