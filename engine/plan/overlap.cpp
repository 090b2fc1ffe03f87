// Most layouts nest: each step of an outer dimension passes all that the inner ones span. That
// proves them free of overlap from their strides and one sort of their indices. Only the others
// have their pieces listed and sorted, once for each group of blocks that lie among each other.
#include "engine/plan/overlap.h"

#include <algorithm>

#include "engine/base/errors.h"
#include "engine/plan/order.h"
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

/// The least distance between two places along it, and the greatest.
struct Dimension {
  std::uint64_t step = 0;
  std::uint64_t span = 0;
};

class OverlapCheck {
 public:
  OverlapCheck(std::span<const PairBounds> bounds, const Plan& plan, Side destination)
      : bounds_(bounds), plan_(plan), destination_(destination) {}

  Status run(bool with_source) {
    std::vector<Area> areas;
    areas.reserve(plan_.blocks.size() * (with_source ? 2 : 1));
    add_areas(destination_, areas);
    if (with_source) add_areas(destination_ == local_side ? remote_side : local_side, areas);
    if (!shares_list() || (areas.size() == 1 && plan_.is_batch)) return check_pieces(areas);

    std::ranges::sort(areas, {}, &Area::begin);
    Areas passed;
    for (auto first = areas.begin(), end = first; first != areas.end(); first = end) {
      for (std::uint64_t reach = first->end; end != areas.end() && end->begin < reach; ++end)
        reach = std::max(reach, end->end);
      const Areas group(first, end);
      if (std::ranges::count(group, destination_, &Area::side) == 0 || are_alike(group, passed))
        continue;
      if (!nests(group)) RAILIO_TRY(check_pieces(group));
      passed = group;
    }
    return {};
  }

 private:
  /// Otherwise each block has a part of the list to itself.
  bool shares_list() const { return plan_.blocks.back().first == 0; }

  std::uint64_t base_of(const Plan::Block& block, Side side) const {
    return bounds_[block.pair].address[side] + block.offset[side];
  }

  void add_areas(Side side, std::vector<Area>& areas) {
    if (shares_list()) {
      const auto [least, most] = std::ranges::minmax(plan_.indices[side]);
      indices_[side] = {least, most};
    }
    for (const Plan::Block& block : plan_.blocks) {
      Area& area = areas.emplace_back(Area{&block, side});
      if (!shares_list()) continue;
      area.begin = base_of(block, side) + indices_[side].first * block.stride[side];
      area.end = base_of(block, side) + indices_[side].second * block.stride[side] +
                 plan_.page_extent(side, block.size).value();
    }
  }

  /// As a model's layers are.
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
          {least_gap() * stride, (indices_[side].second - indices_[side].first) * stride});
    }
    std::ranges::sort(dimensions, {}, &Dimension::step);
    return std::ranges::all_of(dimensions, [&](const Dimension& dimension) {
      return std::exchange(extent, extent + dimension.span) <= dimension.step;
    });
  }

  /// Between two of the destination's indices.
  std::uint64_t least_gap() {
    if (least_gap_) return *least_gap_;
    const std::vector<std::uint64_t>& indices = plan_.indices[destination_];
    const std::vector<std::uint64_t> order = order_of(indices, 1);
    std::uint64_t gap = ~std::uint64_t{0};
    for (std::size_t i = 1; i < order.size(); ++i)
      gap = std::min(gap, indices[order[i]] - indices[order[i - 1]]);
    return least_gap_.emplace(gap);
  }

  Status check_pieces(Areas areas) {
    const bool is_whole = list_pieces(areas);
    // The pieces that reach farthest so far: of all, and of those that are written.
    struct Farthest {
      std::uint64_t end = 0;
      std::uint64_t piece = 0;
    } any, written;
    for (const std::uint64_t piece : order_of(starts_, least_size_)) {
      const bool is_written = piece < written_pieces_;
      const Farthest& rival = is_written ? any : written;
      if (starts_[piece] < rival.end) return refusal(areas, rival.piece, piece);
      if (ends_[piece] > any.end) any = {ends_[piece], piece};
      if (is_written) written = {ends_[piece], piece};
    }
    if (is_whole) return {};
    return fail(ErrorCode::exhausted,
                "over {} of its pieces lie among each other in no regular way, which is too many "
                "to check for overlap; split the transfer, or set allow_overlap",
                limits::irregular_pieces);
  }

  /// Visits the areas in the order in which their pieces are numbered: those that are written
  /// first.
  template <class Visit>
  void for_each_area(Areas areas, Visit visit) const {
    for (const bool is_written : {true, false}) {
      for (const Area& area : areas) {
        if ((area.side == destination_) == is_written) visit(area);
      }
    }
  }

  std::uint64_t rows_in_page(Side side) const {
    return plan_.dense[side] ? 1 : plan_.rows_per_page;
  }

  /// False if there are too many for all to be listed.
  bool list_pieces(Areas areas) {
    const std::uint64_t most = std::max(limits::irregular_pieces, 2 * plan_.indices[0].size());
    std::uint64_t count = 0;
    for (const Area& area : areas)
      count = std::min(most + 1, count + area.block->count * rows_in_page(area.side));
    starts_.resize(std::min(count, most));
    ends_.resize(starts_.size());
    least_size_ = ~std::uint64_t{0};
    std::size_t next = 0;
    for_each_area(areas, [&](const Area& area) {
      next = list_area(area, next);
      if (area.side == destination_) written_pieces_ = next;
    });
    return count <= most;
  }

  std::size_t list_area(const Area& area, std::size_t next) {
    const Plan::Block& block = *area.block;
    const Side side = area.side;
    const std::uint64_t base = base_of(block, side);
    const std::uint64_t stride = block.stride[side];
    const std::uint64_t rows = rows_in_page(side);
    const std::uint64_t even_size = block.size * (plan_.dense[side] ? plan_.rows_per_page : 1);
    const std::uint64_t* const indices = plan_.indices[side].data();
    const std::size_t room = starts_.size();
    std::uint64_t least = least_size_;
    for (std::size_t i = block.first; i < block.first + block.count && next < room; ++i) {
      const std::uint64_t size =
          plan_.starts.empty() ? even_size : plan_.starts[i + 1] - plan_.starts[i];
      least = std::min(least, size);
      for (std::uint64_t row = 0; row < rows && next < room; ++row, ++next) {
        starts_[next] = base + indices[i] * stride + (row == 0 ? 0 : row_offset(side, row));
        ends_[next] = starts_[next] + size;
      }
    }
    least_size_ = least;
    return next;
  }

  std::uint64_t row_offset(Side side, std::uint64_t row) const {
    std::uint64_t offset = 0;
    for (unsigned d = 0; d < plan_.dimensions; row /= plan_.rows[d++])
      offset += row % plan_.rows[d] * plan_.row_stride[side][d];
    return offset;
  }

  std::string describe(Areas areas, std::uint64_t piece) const {
    std::string text;
    std::uint64_t rest = piece;
    for_each_area(areas, [&](const Area& area) {
      const std::uint64_t page = rest / rows_in_page(area.side);
      rest -= area.block->count * rows_in_page(area.side);
      if (!text.empty() || page >= area.block->count) return;
      const PairBounds& pair = bounds_[area.block->pair];
      const std::uint64_t entry = area.block->first + page;
      std::uint64_t number = entry;
      for (const std::uint32_t empty : plan_.empty_pieces) number += empty <= number ? 1 : 0;
      text = fmt::format(
          "the {} of {}{} {}{}{} (bytes {} to {} of {})",
          area.side == destination_ ? "destination" : "source",
          rows_in_page(area.side) > 1 ? "a row of " : "", plan_.is_batch ? "piece" : "page", number,
          plan_.is_batch ? "" : fmt::format(", with index {},", plan_.indices[area.side][entry]),
          bounds_.size() > 1 ? fmt::format(" in pair {}", area.block->pair) : "",
          starts_[piece] - pair.address[area.side], ends_[piece] - pair.address[area.side],
          pair.label(area.side));
    });
    return text;
  }

  tl::unexpected<Error> refusal(Areas areas, std::uint64_t one, std::uint64_t other) const {
    return fail(ErrorCode::invalid_argument, "{} overlaps {}",
                describe(areas, std::min(one, other)), describe(areas, std::max(one, other)));
  }

  const std::span<const PairBounds> bounds_;
  const Plan& plan_;
  const Side destination_;
  /// The least and the greatest.
  BothSides<std::pair<std::uint64_t, std::uint64_t>> indices_{};
  std::optional<std::uint64_t> least_gap_;

  // Of the pieces that were listed last.
  std::vector<std::uint64_t> starts_;
  std::vector<std::uint64_t> ends_;
  std::uint64_t written_pieces_ = 0;
  std::uint64_t least_size_ = 0;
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
