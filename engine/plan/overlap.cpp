// Most layouts nest: each step of an outer dimension passes all that the inner ones span. That
// proves them free of overlap from their strides and one sort of their indices. Only the others
// have their pieces listed and sorted, once for each group of blocks that lie among each other.
#include <algorithm>

#include "engine/base/errors.h"
#include "engine/base/radix_sort.h"
#include "engine/plan/planner.h"
#include "railio/limits.h"

namespace railio::detail {
namespace {

/// One side of a block.
struct Area {
  const Plan::Block* block = nullptr;
  Side side = local_side;
  /// Addresses that enclose it.
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
};
using Areas = std::span<const Area>;

/// The least and the greatest distance between two elements along one axis.
struct Dimension {
  std::uint64_t step = 0;
  std::uint64_t span = 0;
};

/// One row, or one page if its rows lie back to back.
struct Extent {
  const Area* area = nullptr;
  /// Its page's place in the lists.
  std::size_t entry = 0;
  std::uint64_t start = 0;
  std::uint64_t size = 0;
};

/// How extents are packed into keys that sort by their starts: from the highest bit, the start, the
/// size, and whether it is written.
struct KeyFormat {
  std::size_t count = 0;
  std::uint64_t min_start = 0;
  /// Low bits that are the same in all starts and 0 in all sizes, and are left out.
  unsigned alignment = 0;
  unsigned start_shift = 0;
  /// Starts that differ only below this bit of the key overlap in either order.
  unsigned first_bit = 0;
  unsigned bits = 0;
};

__extension__ using WideKey = unsigned __int128;

class OverlapCheck {
 public:
  OverlapCheck(std::span<const PairBounds> bounds, const Plan& plan, Side destination)
      : bounds_(bounds), plan_(plan), destination_(destination) {}

  Status run(bool with_source) {
    if (plan_.is_batch && plan_.blocks.size() == 1 && !with_source)
      return check_pieces(std::array{Area{plan_.blocks.data(), destination_}});
    std::vector<Area> areas;
    areas.reserve(plan_.blocks.size() * (with_source ? 2 : 1));
    add_areas(destination_, areas);
    if (with_source) add_areas(destination_ == local_side ? remote_side : local_side, areas);
    if (!has_bounds()) return check_pieces(areas);

    if (!std::ranges::is_sorted(areas, {}, &Area::begin))
      std::ranges::sort(areas, {}, &Area::begin);
    Areas passed;
    for (auto first = areas.begin(), end = first; first != areas.end(); first = end) {
      for (std::uint64_t reach = first->end; end != areas.end() && end->begin < reach; ++end)
        reach = std::max(reach, end->end);
      const Areas group(first, end);
      if (std::ranges::count(group, destination_, &Area::side) == 0 || are_alike(group, passed))
        continue;
      if (!shares_list() || !nests(group)) RAILIO_TRY(check_pieces(group));
      if (shares_list()) passed = group;
    }
    return {};
  }

 private:
  /// Whether all blocks use the whole index list. Otherwise each has a part to itself.
  bool shares_list() const { return plan_.blocks.back().first == 0; }

  /// Sorting the areas is not worth it where each has only a few pieces.
  bool has_bounds() const {
    return shares_list() || plan_.blocks.size() * 32 <= plan_.indices[0].size();
  }

  std::uint64_t base_of(const Plan::Block& block, Side side) const {
    return bounds_[block.pair].address[side] + block.offset[side];
  }

  void add_areas(Side side, std::vector<Area>& areas) {
    auto& [least, most] = indices_[side];
    for (const Plan::Block& block : plan_.blocks) {
      Area& area = areas.emplace_back(Area{&block, side});
      if (!has_bounds()) continue;
      if (!shares_list() || &block == plan_.blocks.data()) {
        least = ~std::uint64_t{0};
        most = 0;
        // Unlike std::minmax, this has no branch to mispredict.
        for (const std::uint64_t index :
             std::span(plan_.indices[side]).subspan(block.first, block.count)) {
          least = std::min(least, index);
          most = std::max(most, index);
        }
      }
      area.begin = base_of(block, side) + least * block.stride[side];
      area.end = base_of(block, side) + most * block.stride[side] +
                 plan_.page_extent(side, block.size).value();
    }
  }

  /// Whether two groups have the same shape, as a model's layers do.
  static bool are_alike(Areas these, Areas those) {
    return std::ranges::equal(these, those, [&](const Area& a, const Area& b) {
      return a.side == b.side && a.begin - these.front().begin == b.begin - those.front().begin &&
             a.block->stride[a.side] == b.block->stride[b.side] && a.block->size == b.block->size;
    });
  }

  bool nests(Areas group) {
    const Side side = destination_;
    const std::uint64_t stride = group.front().block->stride[side];
    std::uint64_t extent = 0;
    Dimension blocks{~std::uint64_t{0}, group.back().begin - group.front().begin};
    for (const Area& area : group) {
      if (area.side != side || area.block->stride[side] != stride) return false;
      extent = std::max(extent, area.block->size);
      if (&area != group.data())
        blocks.step = std::min(blocks.step, area.begin - (&area - 1)->begin);
    }
    std::vector<Dimension> dimensions = {blocks};
    if (plan_.dense[side]) extent *= plan_.rows_per_page;
    for (unsigned d = 0; d < plan_.dimensions && !plan_.dense[side]; ++d) {
      const std::uint64_t step = plan_.row_stride[side][d];
      dimensions.push_back({step, (plan_.rows[d] - 1) * step});
    }
    if (plan_.indices[side].size() > 1) {
      dimensions.push_back(
          {min_gap() * stride, (indices_[side].second - indices_[side].first) * stride});
    }
    std::ranges::sort(dimensions, {}, &Dimension::step);
    return std::ranges::all_of(dimensions, [&](const Dimension& dimension) {
      return std::exchange(extent, extent + dimension.span) <= dimension.step;
    });
  }

  /// The least difference between two of the destination's indices.
  std::uint64_t min_gap() {
    if (min_gap_) return *min_gap_;
    const std::vector<std::uint64_t>& indices = plan_.indices[destination_];
    RadixSorter<std::uint64_t> sorter(indices.size());
    std::ranges::copy(indices, sorter.keys().begin());
    sorter.sort(0, bits_of(indices_[destination_].second));
    const std::span sorted = sorter.keys();
    std::uint64_t gap = ~std::uint64_t{0};
    for (std::size_t i = 1; i < sorted.size(); ++i) gap = std::min(gap, sorted[i] - sorted[i - 1]);
    return min_gap_.emplace(gap);
  }

  Status check_pieces(Areas areas) const {
    const KeyFormat format = format_for(areas);
    const std::optional<std::uint64_t> shared =
        format.bits < 32   ? find_shared_byte<std::uint32_t>(areas, format)
        : format.bits < 64 ? find_shared_byte<std::uint64_t>(areas, format)
                           : find_shared_byte<WideKey>(areas, format);
    if (shared) return refusal(areas, *shared);
    if (format.count < max_extents()) return {};
    return fail(ErrorCode::exhausted,
                "over {} of its pieces lie among each other in no regular way, which is too many "
                "to check for overlap; split the transfer, or set allow_overlap",
                limits::irregular_pieces);
  }

  KeyFormat format_for(Areas areas) const {
    std::size_t count = 0;
    std::uint64_t min_start = ~std::uint64_t{0};
    std::uint64_t min_size = min_start;
    std::uint64_t first_start = 0;
    std::uint64_t last_start = 0;
    std::uint64_t start_bits = 0;
    std::uint64_t size_bits = 0;
    for_each_extent(areas, [&](const Extent& extent) {
      if (count++ == 0) first_start = extent.start;
      min_start = std::min(min_start, extent.start);
      last_start = std::max(last_start, extent.start);
      min_size = std::min(min_size, extent.size);
      start_bits |= extent.start ^ first_start;
      size_bits |= extent.size;
    });
    const auto alignment = static_cast<unsigned>(std::countr_zero(start_bits | size_bits));
    const unsigned shift = bits_of(size_bits >> alignment) + 1;
    return {count,
            min_start,
            alignment,
            shift,
            shift + bits_of(min_size >> alignment) - 1,
            shift + bits_of((last_start - min_start) >> alignment)};
  }

  /// The address of a byte that is written, and also read or written again.
  template <class Key>
  std::optional<std::uint64_t> find_shared_byte(Areas areas, const KeyFormat format) const {
    RadixSorter<Key> sorter(format.count);
    for_each_extent(areas, [format, next = sorter.keys().data(),
                            to = destination_](const Extent& extent) mutable {
      const auto start = static_cast<Key>((extent.start - format.min_start) >> format.alignment);
      const auto size = static_cast<Key>(extent.size >> format.alignment);
      *next++ = start << format.start_shift | size << 1U | (extent.area->side == to ? 1U : 0U);
    });
    sorter.sort(format.first_bit, format.bits);
    // The extents that reach farthest so far: of all, and of those that are written.
    struct Farthest {
      std::uint64_t start = 0;
      std::uint64_t end = 0;
    } any, written;
    const Key size_mask = (Key{1} << (format.start_shift - 1)) - 1;
    for (const Key key : sorter.keys()) {
      const auto start = static_cast<std::uint64_t>(key >> format.start_shift);
      const std::uint64_t end = start + static_cast<std::uint64_t>(key >> 1U & size_mask);
      const bool is_written = (key & 1U) != 0;
      if (const Farthest rival = is_written ? any : written; start < rival.end)
        return format.min_start + (std::max(start, rival.start) << format.alignment);
      if (end > any.end) any = {start, end};
      if (is_written) written = {start, end};
    }
    return std::nullopt;
  }

  std::size_t max_extents() const {
    return std::max(limits::irregular_pieces, 2 * plan_.indices[0].size()) + 1;
  }

  /// Those that are written come first. It stops at max_extents().
  template <class Visit>
  void for_each_extent(Areas areas, Visit visit) const {
    std::size_t left = max_extents();
    for (const bool is_written : {true, false}) {
      for (const Area& area : areas) {
        if ((area.side == destination_) == is_written) left = visit_area(area, left, visit);
      }
    }
  }

  template <class Visit>
  std::size_t visit_area(const Area& area, std::size_t left, Visit& visit) const {
    const Plan::Block& block = *area.block;
    const Side side = area.side;
    const std::uint64_t base = base_of(block, side);
    const std::uint64_t stride = block.stride[side];
    const std::uint64_t rows = plan_.dense[side] ? 1 : plan_.rows_per_page;
    const std::uint64_t even_size = block.size * (plan_.dense[side] ? plan_.rows_per_page : 1);
    const std::uint64_t* const indices = plan_.indices[side].data();
    const std::uint64_t* const sums = plan_.starts.empty() ? nullptr : plan_.starts.data();
    for (std::size_t i = block.first, end = i + block.count; i < end && left > 0; ++i) {
      const Extent page{&area, i, base + indices[i] * stride,
                        sums == nullptr ? even_size : sums[i + 1] - sums[i]};
      visit(page);
      --left;
      for (std::uint64_t row = 1; row < rows && left > 0; ++row, --left)
        visit(Extent{&area, i, page.start + row_offset(side, row), page.size});
    }
    return left;
  }

  std::uint64_t row_offset(Side side, std::uint64_t row) const {
    std::uint64_t offset = 0;
    for (unsigned d = 0; d < plan_.dimensions; row /= plan_.rows[d++])
      offset += row % plan_.rows[d] * plan_.row_stride[side][d];
    return offset;
  }

  std::string describe(const Extent& extent) const {
    const Side side = extent.area->side;
    const std::uint32_t pair_number = extent.area->block->pair;
    const PairBounds& pair = bounds_[pair_number];
    std::uint64_t number = extent.entry;
    for (const std::uint32_t empty : plan_.empty_pieces) number += empty <= number ? 1 : 0;
    const std::uint64_t offset = extent.start - pair.address[side];
    return fmt::format(
        "the {} of {}{} {}{}{} (bytes {} to {} of {})",
        side == destination_ ? "destination" : "source", plan_.dense[side] ? "" : "a row of ",
        plan_.is_batch ? "piece" : "page", number,
        plan_.is_batch ? "" : fmt::format(", with index {},", plan_.indices[side][extent.entry]),
        bounds_.size() > 1 ? fmt::format(" in pair {}", pair_number) : "", offset,
        offset + extent.size, pair.label(side));
  }

  tl::unexpected<Error> refusal(Areas areas, std::uint64_t shared_byte) const {
    std::vector<std::string> sharers;
    for_each_extent(areas, [&](const Extent& extent) {
      if (sharers.size() < 2 && shared_byte - extent.start < extent.size)
        sharers.push_back(describe(extent));
    });
    return fail(ErrorCode::invalid_argument, "{} overlaps {}", sharers.at(0), sharers.at(1));
  }

  const std::span<const PairBounds> bounds_;
  const Plan& plan_;
  const Side destination_;
  /// The least and the greatest index.
  BothSides<std::pair<std::uint64_t, std::uint64_t>> indices_{};
  std::optional<std::uint64_t> min_gap_;
};

}  // namespace

Status check_overlap(std::span<const PairBounds> bounds, const Plan& plan, Side destination,
                     bool one_engine) {
  const bool is_one_piece =
      plan.blocks.size() == 1 && plan.blocks.front().count == 1 && plan.dense[destination];
  if (plan.blocks.empty() || (is_one_piece && !one_engine)) return {};
  return OverlapCheck(bounds, plan, destination).run(one_engine);
}

}  // namespace railio::detail
