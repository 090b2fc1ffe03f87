#include "engine/plan/scope_set.h"

#include <algorithm>

#include "engine/base/errors.h"

namespace railio::detail {
namespace {

/// Only rows that overlap or interleave need more than one try for each axis.
constexpr int max_tries = 1 << 16;

}  // namespace

ScopeSet::PageList::PageList(std::span<const std::uint64_t> indices)
    : sorted(indices.begin(), indices.end()) {
  std::ranges::sort(sorted);
  sorted.erase(std::unique(sorted.begin(), sorted.end()), sorted.end());
  for (std::size_t i = 1; i < sorted.size(); ++i)
    min_gap = i == 1 ? sorted[1] - sorted[0] : std::min(min_gap, sorted[i] - sorted[i - 1]);
  constexpr std::uint64_t max_bits_for_a_page = 256;
  if (sorted.back() / max_bits_for_a_page > sorted.size()) return;
  bitmap.resize(sorted.back() + 1);
  for (const std::uint64_t index : sorted) bitmap[index] = true;
}

bool ScopeSet::PageList::contains(std::uint64_t index) const {
  if (bitmap.empty()) return std::ranges::binary_search(sorted, index);
  return index < bitmap.size() && bitmap[index];
}

ScopeSet::Part::Part(const Segment& segment, std::shared_ptr<const PageList> list)
    : shape(segment), pages(std::move(list)), begin(shape.base + pages->sorted[0] * shape.stride) {
  if (shape.stride > 0 && pages->sorted.size() > 1) axes.push_back({shape.stride});
  for (unsigned d = 0; d < shape.dimensions; ++d) {
    if (shape.row_stride[d] > 0) axes.push_back({shape.row_stride[d], shape.rows[d]});
  }
  std::ranges::sort(axes, std::greater(), [this](const Axis& axis) {
    return axis.stride * (axis.rows == 0 ? pages->min_gap : 1);
  });
  std::uint64_t bytes = shape.size;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    axis->inner_bytes = bytes;
    bytes +=
        axis->stride * (axis->rows == 0 ? pages->sorted.back() - pages->sorted[0] : axis->rows - 1);
  }
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as its five axes
std::uint64_t ScopeSet::Part::bytes_from(std::uint64_t offset, int& tries, std::size_t axis) const {
  if (axis == axes.size()) return offset < shape.size ? shape.size - offset : 0;
  const auto [stride, rows, inner_bytes] = axes[axis];
  const std::vector<std::uint64_t>& list = pages->sorted;
  const std::uint64_t steps = offset / stride;
  // Those that start at or before it.
  auto count = rows > 0 ? std::min(steps, rows - 1) + 1
                        : static_cast<std::uint64_t>(
                              std::ranges::upper_bound(list, list[0] + steps) - list.begin());
  while (count-- > 0 && tries-- > 0) {
    const std::uint64_t rest = offset - (rows > 0 ? count : list[count] - list[0]) * stride;
    if (rest >= inner_bytes) break;
    if (const std::uint64_t bytes = bytes_from(rest, tries, axis + 1)) return bytes;
  }
  return 0;
}

bool ScopeSet::Part::encloses_pages_of(const Segment& segment) const {
  if (segment.stride != shape.stride || segment.base < shape.base) return false;
  const std::uint64_t lead = segment.base - shape.base;
  if (shape.dimensions == 0) return lead + page_extent(segment).value() <= shape.size;
  return lead + segment.size <= shape.size && std::ranges::equal(segment.rows, shape.rows) &&
         std::ranges::equal(segment.row_stride, shape.row_stride);
}

Result<ScopeSet> ScopeSet::decode(ByteView layout) {
  Slice slice;
  RAILIO_TRY(slice.decode(layout, 0, SliceUse::scope));
  ScopeSet scope;
  scope.parts_.reserve(slice.segments.size());
  Slice::Reach reach(slice);
  std::shared_ptr<const PageList> list;
  std::pair<unsigned, unsigned> listed;
  for (const Segment& segment : slice.segments) {
    const bool is_new = listed != std::pair(segment.first, segment.count);
    // Lists follow each other, so that together they cost no more than their length.
    if ((is_new && segment.first != listed.first + listed.second) || reach(segment).overflowed())
      return fail(ErrorCode::invalid_argument,
                  "a scope is malformed: region {}, first {}, count {}", segment.region,
                  segment.first, segment.count);
    listed = {segment.first, segment.count};
    if (is_new)
      list = std::make_shared<PageList>(
          std::span(slice.indices).subspan(segment.first, segment.count));
    scope.parts_.emplace_back(segment, list);
  }
  std::ranges::stable_sort(scope.parts_, {}, [](const Part& part) { return part.shape.region; });
  return scope;
}

std::span<const ScopeSet::Part> ScopeSet::parts_in(std::uint64_t region) const {
  return std::ranges::equal_range(parts_, region, {},
                                  [](const Part& part) { return part.shape.region; });
}

bool ScopeSet::covers(Run run) const {
  const std::span<const Part> parts = parts_in(run.region);
  for (const std::uint64_t end = run.start + run.length; run.start < end;) {
    std::uint64_t bytes = 0;
    int tries = max_tries;
    for (auto part = parts.begin(); part != parts.end() && bytes == 0; ++part) {
      if (run.start >= part->begin) bytes = part->bytes_from(run.start - part->begin, ++tries);
    }
    if (bytes == 0) return false;
    run.start += bytes;
  }
  return true;
}

bool ScopeSet::covers_page_by_page(const Slice& slice) const {
  Slice::Reach reach(slice);
  // A model's layers share their lists, on both sides of this.
  std::tuple<const PageList*, unsigned, unsigned> passed;
  return std::ranges::all_of(slice.segments, [&](const Segment& segment) {
    return std::ranges::any_of(parts_in(segment.region), [&](const Part& part) {
      if (part.axes.empty())
        return segment.base >= part.begin && reach(segment).at_most(part.begin + part.shape.size);
      if (!part.encloses_pages_of(segment)) return false;
      const std::tuple lists(part.pages.get(), segment.first, segment.count);
      if (lists != passed &&
          !std::ranges::all_of(std::span(slice.indices).subspan(segment.first, segment.count),
                               [&](std::uint64_t index) { return part.pages->contains(index); })) {
        return false;
      }
      passed = lists;
      return true;
    });
  });
}

std::optional<Run> ScopeSet::first_outside(const Slice& slice) const {
  if (covers_page_by_page(slice)) return std::nullopt;
  for (Runs runs(slice); runs.left() > 0;) {
    if (const Run run = runs.next(runs.left()); !covers(run)) return run;
  }
  return std::nullopt;
}

}  // namespace railio::detail
