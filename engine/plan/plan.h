#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "engine/base/checked.h"
#include "railio/segment.h"

namespace railio::detail {

/// Indexes the arrays that hold one value for each side of a transfer.
enum Side : std::uint8_t { local_side = 0, remote_side = 1 };

template <class T>
using BothSides = std::array<T, 2>;

/// Part of a transfer's byte stream: its pieces, laid end to end in order.
struct Range {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;

  std::uint64_t size() const { return end - begin; }
};

/// A checked transfer in compact form. It is as large as the caller's arguments, however many
/// pieces they stand for. A batch is held as pages whose index is their offset.
struct Plan {
  /// Consecutive entries of `indices`, in one pair of regions. None is empty.
  struct Block {
    std::uint64_t begin = 0;
    /// Of a row; unused if the plan has `starts`.
    std::uint64_t size = 0;
    BothSides<std::uint64_t> offset{};
    BothSides<std::uint64_t> stride{};
    std::uint32_t pair = 0;
    /// Pairs differ in this if their memory does. No chunk mixes two.
    std::uint32_t memory_class = 0;
    std::uint32_t first = 0;
    std::uint32_t count = 0;
  };
  using PerDimension = std::array<std::uint64_t, Segment::max_dimensions>;

  BothSides<std::vector<std::uint64_t>> indices;
  /// For a batch of uneven pieces: the sum of the sizes before each, and then the total.
  std::vector<std::uint64_t> starts;
  /// For errors: whether it was a batch, and the numbers of the pieces that it has left out.
  bool is_batch = false;
  std::vector<std::uint32_t> empty_pieces;

  /// Innermost first. A side that is `dense` has its rows back to back.
  unsigned dimensions = 0;
  PerDimension rows{};
  BothSides<PerDimension> row_stride{};
  BothSides<bool> dense{true, true};
  std::uint64_t rows_per_page = 1;

  std::vector<Block> blocks;
  std::uint64_t bytes = 0;
  std::uint64_t largest_page = 0;

  /// The block, and the page of a block, that hold a byte of the stream.
  const Block* block_at(std::uint64_t position) const;
  std::uint32_t page_at(const Block& block, std::uint64_t position) const;
  /// `page` may be the block's count, for its end.
  std::uint64_t page_begin(const Block& block, std::uint32_t page) const;
  /// From the first byte of a page with rows of that size to just past its last.
  Checked page_extent(Side side, std::uint64_t size) const;
};

/// What a slice is for, which decides how many pages it may have.
enum class SliceUse : std::uint8_t { frame, mapped, scope };

/// The chunk that starts at `begin`: at most `max_bytes`, few enough pages for one slice, and
/// ending between pages if a whole one fits.
Range cut(const Plan& plan, std::uint64_t begin, std::uint64_t max_bytes,
          SliceUse use = SliceUse::frame);

}  // namespace railio::detail
