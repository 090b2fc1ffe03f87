#pragma once

#include <cstdint>
#include <vector>

#include "engine/base/checked.h"
#include "engine/plan/plan.h"
#include "railio/error.h"
#include "railio/limits.h"
#include "railio/types.h"

namespace railio::detail {

/// One side of one chunk: `length` bytes of the segments' pages, from `skip` bytes into the first.
/// It stands alone, so a chunk can go down any lane and the target keeps no state for a transfer.
struct Slice {
  static constexpr std::uint32_t max_segments = 512;
  /// In a frame. A mapped slice may have any number of pages that share its indices.
  static constexpr std::uint32_t max_pages = 4096;
  /// A copy holds up the closing of its regions, so it must not take long even over PCIe.
  static constexpr std::uint64_t max_mapped_bytes = 512 << 20;

  static constexpr std::uint32_t max_indices(SliceUse use) {
    return use == SliceUse::frame    ? max_pages
           : use == SliceUse::mapped ? 32 * max_pages
                                     : limits::scope_pages;
  }
  /// Ten bytes for each number, at worst.
  static constexpr std::size_t max_encoded_bytes(SliceUse use) {
    return std::size_t{10} * (3 + max_indices(use) + 15 * max_segments);
  }

  /// Gives the end of the last byte of any of a segment's pages. Segments in a row that share their
  /// indices cost one search.
  class Reach {
   public:
    explicit Reach(const Slice& slice) : indices_(slice.indices) {}
    Checked operator()(const Segment& segment);

   private:
    const std::vector<std::uint64_t>& indices_;
    std::pair<unsigned, unsigned> searched_;
    std::uint64_t largest_ = 0;
  };

  std::vector<Segment> segments;
  std::vector<std::uint64_t> indices;
  std::uint64_t skip = 0;
  std::uint64_t length = 0;

  /// Becomes a range that cut() gave. Segment::region is the pair, and bases are offsets.
  void assign(const Plan& plan, Range range, Side side);

  /// Appends all but `length`, which travels in the frame's header.
  void encode(Bytes& out) const;
  /// Checks everything but the regions' bounds.
  Status decode(ByteView bytes, std::uint64_t payload_bytes, SliceUse use = SliceUse::frame);
};

/// One buffer, as a segment whose one page has the index 0.
Segment whole_buffer(const std::byte* start, std::uint64_t length);
/// From the first byte of one of the segment's pages to just past its last.
Checked page_extent(const Segment& segment);

/// One side of a block's pages, but for their list. Rows that lie back to back become one longer
/// row.
Segment shape_of(const Plan& plan, const Plan::Block& block, Side side, std::uint64_t size);

}  // namespace railio::detail
