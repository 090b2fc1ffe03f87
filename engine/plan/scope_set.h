#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "engine/plan/runs.h"

namespace railio::detail {

/// The bytes that a lease's scopes cover, kept as their lists and strides. Pure.
class ScopeSet {
 public:
  /// From a slice as Slice::encode() gives it, in which each segment's region is an id.
  static Result<ScopeSet> decode(ByteView layout);

  // These take regions' ids and offsets, within the regions' bounds.
  bool covers(Run run) const;
  /// The first run of the slice that it does not wholly cover.
  std::optional<Run> first_outside(const Slice& slice) const;

 private:
  struct PageList {
    explicit PageList(std::span<const std::uint64_t> indices);
    bool contains(std::uint64_t index) const;

    /// Without duplicates.
    std::vector<std::uint64_t> sorted;
    std::uint64_t min_gap = 1;
    /// By index, unless they lie too far apart for that.
    std::vector<bool> bitmap;
  };

  struct Axis {
    std::uint64_t stride = 0;
    /// 0 for the axis of the pages.
    std::uint64_t rows = 0;
    /// All that the axes after it span.
    std::uint64_t inner_bytes = 0;
  };

  /// One scope's pages in one region.
  struct Part {
    Part(const Segment& segment, std::shared_ptr<const PageList> list);
    /// The bytes from there to the end of its row, or 0 if it is in none. `tries` bounds the
    /// search.
    std::uint64_t bytes_from(std::uint64_t offset, int& tries, std::size_t axis = 0) const;
    /// Whether each page of the segment lies within the page of the same index here.
    bool encloses_pages_of(const Segment& segment) const;

    Segment shape;
    std::shared_ptr<const PageList> pages;
    std::uint64_t begin = 0;
    /// Longest steps first.
    std::vector<Axis> axes;
  };

  std::span<const Part> parts_in(std::uint64_t region) const;
  /// The usual case, for the cost of a look at each index. False is inconclusive.
  bool covers_page_by_page(const Slice& slice) const;

  /// By region.
  std::vector<Part> parts_;
};

}  // namespace railio::detail
