#include "backends/gpu/spans.h"

#include <algorithm>
#include <array>
#include <bit>

#include "engine/base/bytes.h"
#include "engine/base/checked.h"

namespace railio::gpu {
namespace {

/// With a copy's length on top, a position within so many bytes still has 31 bits.
constexpr std::uint64_t largest_page = 2 * longest_copy;

static_assert(unsigned{SpanSide::max_dimensions} == Segment::max_dimensions);

/// `bytes` of a segment's pages, from `skip` bytes into the first.
struct Extent {
  Segment shape;
  std::uint64_t skip = 0;
  std::uint64_t bytes = 0;
};

/// Cuts a page that is too large down to its innermost loop that still is, from `skip` to the end
/// of that loop. The loop is longer than a copy, so a copy meets at most one such end.
Extent part_of_large_page(Segment page, std::uint64_t skip) {
  // Loop 0 is over the bytes of a row.
  const auto count_of = [&](unsigned loop) -> auto& {
    return loop == 0 ? page.size : page.rows[loop - 1];
  };
  unsigned loop = 0;
  std::uint64_t inner_bytes = 1;
  for (; inner_bytes * count_of(loop) <= largest_page; ++loop) inner_bytes *= count_of(loop);
  std::uint64_t position = skip / inner_bytes;
  const std::uint64_t left = count_of(loop) - position % count_of(loop);
  for (unsigned outer = loop; outer <= page.dimensions; ++outer) {
    page.base += position % count_of(outer) * (outer == 0 ? 1 : page.row_stride[outer - 1]);
    position /= count_of(outer);
  }
  count_of(loop) = std::min(left, largest_page);
  page.dimensions = loop;
  page.page_bytes = inner_bytes * count_of(loop);
  return {page, skip % inner_bytes, page.page_bytes - skip % inner_bytes};
}

/// Walks one side's layout through a copy.
class Cursor {
 public:
  Cursor(const GpuPages& pages, Address indices)
      : pages_(pages), indices_(indices), segment_(pages.segments.data()), offset_(pages.skip) {}

  /// The bytes from here until the layout changes its shape.
  Extent extent() const {
    Segment shape = *segment_;
    shape.first += static_cast<unsigned>(offset_ / shape.page_bytes);
    const std::uint64_t skip = offset_ % shape.page_bytes;
    if (shape.page_bytes > largest_page) return part_of_large_page(shape, skip);
    return {shape, skip, shape.page_bytes * shape.count - offset_};
  }

  void advance(std::uint64_t bytes) {
    offset_ += bytes;
    if (offset_ < segment_->page_bytes * segment_->count) return;
    ++segment_;
    offset_ = 0;
  }

  /// The lowest set bit is the alignment that all rows in the first `bytes` share.
  std::uint64_t address_bits(const Extent& extent, std::uint64_t bytes) const {
    const Segment& shape = extent.shape;
    std::uint64_t bits = shape.base;
    for (unsigned d = 0; d < shape.dimensions; ++d) bits |= shape.row_stride[d];
    if (shape.stride % 16 == 0) return bits;
    // A batch has a stride of 1, and its offsets for indices.
    const std::uint64_t count = detail::divide_up(extent.skip + bytes, shape.page_bytes);
    for (const std::uint64_t index : pages_.indices.subspan(shape.first, count))
      bits |= index * shape.stride;
    return bits;
  }

  SpanSide side(const Extent& extent, unsigned word_bytes) const {
    const Segment& shape = extent.shape;
    SpanSide side{shape.base,
                  shape.stride,
                  indices_ + shape.first * sizeof(std::uint64_t),
                  static_cast<unsigned>(extent.skip / word_bytes),
                  shape.dimensions,
                  divisor_for(shape.size / word_bytes),
                  {}};
    for (unsigned d = 0; d < shape.dimensions; ++d)
      side.dimension[d] = {shape.row_stride[d], divisor_for(shape.rows[d])};
    return side;
  }

 private:
  const GpuPages& pages_;
  const Address indices_;
  const Segment* segment_;
  std::uint64_t offset_;
};

/// `row_bits` has the lowest bit of every length of a row, whole or cut.
Loop loop_for(unsigned word_bytes, std::uint64_t row_bits, bool has_dimensions) {
  if (word_bytes < 16) {
    constexpr std::array narrow = {Loop::rows_1, Loop::rows_2, Loop::rows_4, Loop::rows_8};
    return narrow[static_cast<std::size_t>(std::countr_zero(word_bytes))];
  }
  if (has_dimensions) return row_bits % 256 == 0 ? Loop::rows_256 : Loop::rows_16;
  if (row_bits % 512 == 0) return Loop::pages_512;
  return row_bits % 256 == 0 ? Loop::pages_256 : Loop::pages_16;
}

std::size_t aligned_for_spans(std::size_t bytes) {
  return detail::divide_up(bytes, alignof(Span)) * alignof(Span);
}

}  // namespace

// As in Granlund and Montgomery's division by invariant integers, for 31-bit dividends.
Divisor divisor_for(std::uint64_t value) {
  const auto shift = static_cast<unsigned>(std::bit_width(value - 1));
  return {static_cast<unsigned>(value),
          static_cast<unsigned>(detail::divide_up(std::uint64_t{1} << (31 + shift), value)), shift};
}

std::size_t table_bytes_for(std::size_t segments, std::size_t indices) {
  // Each side's segments end spans, and so may one large page on each.
  return aligned_for_spans(indices * sizeof(std::uint64_t)) + (segments + 2) * sizeof(Span);
}

Table write_table(const GpuPages& from, const GpuPages& to, std::uint64_t length, std::byte* buffer,
                  Address address) {
  detail::copy_bytes(std::as_bytes(to.indices),
                     detail::copy_bytes(std::as_bytes(from.indices), buffer));
  Cursor source(from, address);
  Cursor target(to, address + from.indices.size_bytes());
  Table table{{}, aligned_for_spans(from.indices.size_bytes() + to.indices.size_bytes())};
  Launch::Copy& copy = table.copy;
  copy.spans = address + table.bytes;
  for (; length > 0; ++copy.span_count, table.bytes += sizeof(Span)) {
    const Extent read = source.extent();
    const Extent written = target.extent();
    const std::uint64_t bytes = std::min({length, read.bytes, written.bytes});
    const std::uint64_t row_bits =
        bytes | read.skip | read.shape.size | written.skip | written.shape.size;
    const std::uint64_t bits =
        16 | row_bits | source.address_bits(read, bytes) | target.address_bits(written, bytes);
    const unsigned word_bytes = 1U << static_cast<unsigned>(std::countr_zero(bits));
    const auto words = static_cast<unsigned>(bytes / word_bytes);
    const Span span{
        copy.tiles,
        copy.tiles + static_cast<unsigned>(detail::divide_up(words, tile_words)),
        words,
        loop_for(word_bytes, row_bits, read.shape.dimensions + written.shape.dimensions > 0),
        source.side(read, word_bytes),
        target.side(written, word_bytes)};
    detail::copy_bytes(std::as_bytes(std::span(&span, 1)), buffer + table.bytes);
    copy.tiles = span.end_tile;
    source.advance(bytes);
    target.advance(bytes);
    length -= bytes;
  }
  copy.span_density = static_cast<unsigned>((std::uint64_t{copy.span_count} << 31U) / copy.tiles);
  return table;
}

}  // namespace railio::gpu
