#include "engine/plan/plan.h"

#include <algorithm>
#include <utility>

#include "engine/plan/slice.h"

namespace railio::detail {

const Plan::Block* Plan::block_at(std::uint64_t position) const {
  return &*std::prev(std::ranges::upper_bound(blocks, position, {}, &Block::begin));
}

std::uint32_t Plan::page_at(const Block& block, std::uint64_t position) const {
  const std::uint64_t into = position - block.begin;
  if (starts.empty()) return static_cast<std::uint32_t>(into / (block.size * rows_per_page));
  const auto first = starts.begin() + block.first;
  return static_cast<std::uint32_t>(std::upper_bound(first, first + block.count, *first + into) -
                                    first - 1);
}

std::uint64_t Plan::page_begin(const Block& block, std::uint32_t page) const {
  if (starts.empty()) return block.begin + page * block.size * rows_per_page;
  return block.begin + starts[block.first + page] - starts[block.first];
}

Checked Plan::page_extent(Side side, std::uint64_t size) const {
  if (dense[side] || rows_per_page == 0) return Checked(size) * rows_per_page;
  Checked extent = size;
  for (unsigned d = 0; d < dimensions; ++d)
    extent = extent + Checked(rows[d] - 1) * row_stride[side][d];
  return extent;
}

Range cut(const Plan& plan, std::uint64_t begin, std::uint64_t max_bytes, SliceUse use) {
  if (begin >= plan.bytes) return {begin, begin};
  const std::uint64_t limit = begin + std::min(max_bytes, plan.bytes - begin);
  const Plan::Block* const first = plan.block_at(begin);
  // Each uneven page may need a segment of its own.
  std::uint32_t pages_left = plan.starts.empty() ? Slice::max_indices(use) : Slice::max_segments;
  const bool lists_repeat = use == SliceUse::mapped && plan.starts.empty();
  std::pair<std::uint32_t, std::uint32_t> last_list;
  std::uint32_t page = plan.page_at(*first, begin);
  for (const Plan::Block* block = first;; ++block, page = 0) {
    const std::pair list(block->first + page, block->count - page);
    const bool is_free = lists_repeat && list == std::exchange(last_list, list) &&
                         plan.page_begin(*block, block->count) <= limit;
    const std::uint32_t taken = is_free ? list.second : std::min(list.second, pages_left);
    const std::uint64_t reach = plan.page_begin(*block, page + taken);
    if (reach > limit) {
      const std::uint64_t boundary = plan.page_begin(*block, plan.page_at(*block, limit));
      return {begin, boundary > begin ? boundary : limit};
    }
    if (!is_free) pages_left -= taken;
    if (reach == limit || taken < list.second || block + 1 - first == Slice::max_segments ||
        block[1].memory_class != first->memory_class) {
      return {begin, reach};
    }
  }
}

}  // namespace railio::detail
