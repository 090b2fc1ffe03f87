#include "engine/plan/planner.h"

#include <algorithm>
#include <numeric>

#include "engine/base/checked.h"
#include "engine/base/errors.h"
#include "railio/limits.h"

namespace railio::detail {
namespace {

using Values = std::vector<std::uint64_t>;

constexpr BothSides<Side> sides = {local_side, remote_side};
constexpr BothSides<std::string_view> side_name = {"local", "remote"};
constexpr std::uint64_t max_bytes = std::uint64_t{1} << 62U;
static_assert(limits::row_dimensions == Segment::max_dimensions);

/// `to` is as long as `from`.
Status copy(const Integers& from, std::string_view what, std::span<std::uint64_t> to) {
  const auto at = from.copy_to(to);
  if (!at) return {};
  return fail(ErrorCode::invalid_argument, "{}[{}] is negative ({})", what, *at,
              static_cast<std::int64_t>(to[*at]));
}

Status load(const Integers& from, std::string_view what, Values& to) {
  if (from.size() > limits::list_length) {
    return fail(ErrorCode::exhausted, "{} has {} values, and the limit is {}; split the transfer",
                what, from.size(), limits::list_length);
  }
  to.resize(from.size());
  return copy(from, what, to);
}

Status load_pairs(const Integers& from, std::string_view what, std::size_t pairs, Values& to) {
  RAILIO_TRY(load(from, what, to));
  const auto wrong = std::ranges::find_if(to, [&](std::uint64_t pair) { return pair >= pairs; });
  if (wrong == to.end()) return {};
  return fail(ErrorCode::invalid_argument, "{}[{}] is {}, but the session's last pair is {}", what,
              wrong - to.begin(), *wrong, pairs - 1);
}

/// A reduction may be reordered, so its steps overlap where those of std::ranges::max do not.
std::uint64_t highest_of(const Values& values) {
  return std::reduce(values.begin(), values.end(), std::uint64_t{0},
                     [](std::uint64_t a, std::uint64_t b) { return std::max(a, b); });
}

/// An argument with one value for all pairs, or one for each.
class PerPair {
 public:
  Status read(const Integers& from, std::string_view what, std::size_t pairs) {
    if (from.size() != 1 && from.size() != pairs) {
      return fail(ErrorCode::invalid_argument,
                  "{} has {} values; give one, or one for each of the session's {} pairs", what,
                  from.size(), pairs);
    }
    return from.size() == 1 ? copy(from, what, {&for_all_, 1}) : load(from, what, values_);
  }

  std::uint64_t operator[](std::size_t pair) const {
    return values_.empty() ? for_all_ : values_[pair];
  }

 private:
  std::uint64_t for_all_ = 0;
  Values values_;
};

tl::unexpected<Error> out_of_range(std::string_view what, const PairBounds& pair, Side side,
                                   Checked end) {
  return fail(ErrorCode::invalid_argument, "{} is out of range: {}, and {} has {} bytes", what,
              end.overflowed() ? "its end overflows 64 bits"
                               : fmt::format("it ends at byte {}", end.value()),
              pair.label(side), pair.size[side]);
}

Status append(Plan& plan, Plan::Block block, Checked bytes) {
  if (!(bytes + plan.bytes).at_most(max_bytes))
    return fail(ErrorCode::invalid_argument, "the transfer's total size overflows");
  if (bytes.value() == 0) return {};
  block.begin = plan.bytes;
  plan.blocks.push_back(block);
  plan.bytes += bytes.value();
  return {};
}

/// Where `pairs` is empty, each piece must fit every pair.
Status check_pieces(std::span<const PairBounds> bounds, const Plan& plan, const Values& sizes,
                    const Values& pairs) {
  for (const Side side : sides) {
    const PairBounds& smallest =
        *std::ranges::min_element(bounds, {}, [&](const PairBounds& b) { return b.size[side]; });
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      const PairBounds& pair = pairs.empty() ? smallest : bounds[pairs[i]];
      const Checked end = Checked(plan.indices[side][i]) + sizes[i];
      if (!end.at_most(pair.size[side]))
        return out_of_range(fmt::format("piece {}", i), pair, side, end);
    }
  }
  return {};
}

void drop_empty_pieces(Plan& plan, Values& sizes, Values& pairs) {
  if (std::ranges::find(sizes, 0U) == sizes.end()) return;
  for (std::uint32_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] == 0) plan.empty_pieces.push_back(i);
  }
  for (Values* values : {&plan.indices[local_side], &plan.indices[remote_side], &pairs, &sizes}) {
    std::size_t kept = 0;
    for (std::size_t i = 0; i < values->size(); ++i) {
      if (sizes[i] != 0) (*values)[kept++] = (*values)[i];
    }
    values->resize(kept);
  }
}

/// Walks rows in the order of the remote memory, so that those which touch are merged however the
/// caller has listed the dimensions, as with the logical axes of a permuted tensor.
void order_rows(Plan& plan) {
  if (plan.dense[local_side] || plan.dense[remote_side]) return;
  const Plan::PerDimension& key = plan.row_stride[remote_side];
  for (unsigned sorted = 1; sorted < plan.dimensions; ++sorted) {
    for (unsigned d = sorted; d > 0 && key[d] < key[d - 1]; --d) {
      std::swap(plan.rows[d], plan.rows[d - 1]);
      for (auto& strides : plan.row_stride) std::swap(strides[d], strides[d - 1]);
    }
  }
}

Status load_rows(Plan& plan, const Integers& rows, const BothSides<const Pages*>& pages) {
  const std::size_t dimensions = rows.size();
  if (dimensions == 0 || dimensions > Segment::max_dimensions) {
    return fail(ErrorCode::invalid_argument, "rows has {} dimensions; give 1 to {}", dimensions,
                limits::row_dimensions);
  }
  Plan::PerDimension extents{};
  RAILIO_TRY(copy(rows, "rows", std::span(extents).first(dimensions)));
  BothSides<Plan::PerDimension> strides{};
  for (const Side side : sides) {
    const Integers& given = pages[side]->row_stride;
    plan.dense[side] = given.empty();
    if (!plan.dense[side] && given.size() != dimensions) {
      return fail(ErrorCode::invalid_argument, "the {} row_stride has {} values, but rows has {}",
                  side_name[side], given.size(), dimensions);
    }
    RAILIO_TRY(copy(given, "row_stride", std::span(strides[side]).first(given.size())));
  }
  Checked total = 1;
  for (std::size_t d = dimensions; d-- > 0;) {
    total = total * extents[d];
    if (extents[d] <= 1) continue;
    plan.rows[plan.dimensions] = extents[d];
    for (const Side side : sides) plan.row_stride[side][plan.dimensions] = strides[side][d];
    ++plan.dimensions;
  }
  if (total.overflowed()) return fail(ErrorCode::invalid_argument, "the count of rows overflows");
  plan.rows_per_page = total.value();
  order_rows(plan);
  return {};
}

}  // namespace

std::string PairBounds::label(Side side) const {
  return fmt::format("the {} region{}", side_name[side],
                     name[side].empty() ? "" : fmt::format(" '{}'", name[side]));
}

Result<Plan> plan_batch(std::span<const PairBounds> bounds, const Integers& local_offsets,
                        const Integers& remote_offsets, const Integers& sizes,
                        const std::optional<Integers>& pairs) {
  const std::size_t given = sizes.size();
  if (local_offsets.size() != given || remote_offsets.size() != given ||
      (pairs && pairs->size() != given)) {
    return fail(ErrorCode::invalid_argument,
                "the lists differ in length: {} local offsets, {} remote offsets, {} sizes{}",
                local_offsets.size(), remote_offsets.size(), given,
                pairs ? fmt::format(", {} pairs", pairs->size()) : "");
  }
  Plan plan;
  plan.is_batch = true;
  Values size_of;
  Values pair_of;
  RAILIO_TRY(load(local_offsets, "local_offsets", plan.indices[local_side]));
  RAILIO_TRY(load(remote_offsets, "remote_offsets", plan.indices[remote_side]));
  RAILIO_TRY(load(sizes, "sizes", size_of));
  if (pairs) RAILIO_TRY(load_pairs(*pairs, "pairs", bounds.size(), pair_of));
  RAILIO_TRY(check_pieces(bounds, plan, size_of, pair_of));
  drop_empty_pieces(plan, size_of, pair_of);
  if (size_of.empty()) return plan;

  const auto count = static_cast<std::uint32_t>(size_of.size());
  const auto [least, most] = std::ranges::minmax(size_of);
  plan.largest_page = most;
  if (std::accumulate(size_of.begin(), size_of.end(), Checked(0)).overflowed())
    return fail(ErrorCode::invalid_argument, "the transfer's total size overflows");
  if (least != most) {
    plan.starts.resize(count + 1);
    std::partial_sum(size_of.begin(), size_of.end(), plan.starts.begin() + 1);
  }
  const auto add = [&](std::uint64_t pair, std::uint32_t first, std::uint32_t end) {
    const Plan::Block block{.size = plan.largest_page,
                            .stride = {1, 1},
                            .pair = static_cast<std::uint32_t>(pair),
                            .memory_class = bounds[pair].memory_class,
                            .first = first,
                            .count = end - first};
    return append(
        plan, block,
        plan.starts.empty() ? block.size * block.count : plan.starts[end] - plan.starts[first]);
  };
  if (!pairs) {
    for (std::size_t pair = 0; pair < bounds.size(); ++pair) RAILIO_TRY(add(pair, 0, count));
    return plan;
  }
  for (std::uint32_t first = 0, end = 1; end <= count; ++end) {
    if (end < count && pair_of[end] == pair_of[first]) continue;
    RAILIO_TRY(add(pair_of[first], first, end));
    first = end;
  }
  return plan;
}

Result<Plan> plan_pages(std::span<const PairBounds> bounds, const Pages& local, const Pages& remote,
                        const Integers& size, const Integers& rows,
                        const std::optional<Integers>& regions) {
  if (local.indices.size() != remote.indices.size()) {
    return fail(ErrorCode::invalid_argument,
                "the lists differ in length: {} local pages and {} remote pages",
                local.indices.size(), remote.indices.size());
  }
  const BothSides<const Pages*> pages = {&local, &remote};
  Plan plan;
  PerPair size_of;
  BothSides<PerPair> stride_of;
  BothSides<PerPair> offset_of;
  RAILIO_TRY(size_of.read(size, "size", bounds.size()));
  RAILIO_TRY(load_rows(plan, rows, pages));
  for (const Side side : sides) {
    RAILIO_TRY(load(pages[side]->indices, side == local_side ? "local.indices" : "remote.indices",
                    plan.indices[side]));
    RAILIO_TRY(stride_of[side].read(pages[side]->stride, "stride", bounds.size()));
    RAILIO_TRY(offset_of[side].read(pages[side]->offset, "offset", bounds.size()));
  }
  Values used(bounds.size());
  std::iota(used.begin(), used.end(), 0);
  if (regions) RAILIO_TRY(load_pairs(*regions, "regions", bounds.size(), used));
  if (local.indices.empty()) return plan;

  const BothSides<std::uint64_t> highest = {highest_of(plan.indices[local_side]),
                                            highest_of(plan.indices[remote_side])};
  plan.blocks.reserve(used.size());
  for (const std::uint64_t pair : used) {
    Plan::Block block{.size = size_of[pair],
                      .pair = static_cast<std::uint32_t>(pair),
                      .memory_class = bounds[pair].memory_class,
                      .count = static_cast<std::uint32_t>(local.indices.size())};
    for (const Side side : sides) {
      block.offset[side] = offset_of[side][pair];
      block.stride[side] = stride_of[side][pair];
      const Checked end = Checked(highest[side]) * block.stride[side] + block.offset[side] +
                          plan.page_extent(side, block.size);
      if (!end.at_most(bounds[pair].size[side]))
        return out_of_range(fmt::format("page index {}", highest[side]), bounds[pair], side, end);
    }
    const Checked page_bytes = Checked(block.size) * plan.rows_per_page;
    RAILIO_TRY(append(plan, block, page_bytes * block.count));
    plan.largest_page = std::max(plan.largest_page, page_bytes.value());
  }
  return plan;
}

}  // namespace railio::detail
