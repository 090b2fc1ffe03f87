#include "engine/plan/slice.h"

#include <algorithm>

#include "engine/base/errors.h"

namespace railio::detail {

Segment shape_of(const Plan& plan, const Plan::Block& block, Side side, std::uint64_t size) {
  Segment segment{};
  segment.region = block.pair;
  segment.base = block.offset[side];
  segment.stride = block.stride[side];
  segment.size = size;
  segment.page_bytes = size * plan.rows_per_page;
  for (unsigned d = 0; d < plan.dimensions; ++d) {
    const std::uint64_t row_stride = plan.row_stride[side][d];
    if (segment.dimensions == 0 && (plan.dense[side] || row_stride == segment.size)) {
      segment.size *= plan.rows[d];
    } else {
      segment.rows[segment.dimensions] = plan.rows[d];
      segment.row_stride[segment.dimensions++] = row_stride;
    }
  }
  return segment;
}

namespace {

constexpr unsigned more_follows = 0x80;

std::byte* put_number(std::byte* out, std::uint64_t value) {
  for (; value >= more_follows; value >>= 7U) *out++ = static_cast<std::byte>(value | more_follows);
  *out++ = static_cast<std::byte>(value);
  return out;
}

/// Reads LEB128 numbers. One that is cut or out of range fails the reader, and reads as `least`.
class NumberReader {
 public:
  explicit NumberReader(ByteView bytes) : next_(bytes.data()), end_(next_ + bytes.size()) {}

  std::uint64_t get(std::uint64_t least = 0, std::uint64_t most = ~std::uint64_t{0}) {
    std::uint64_t value = 0;
    for (unsigned shift = 0; shift < 64 && next_ != end_; shift += 7) {
      const auto byte = static_cast<std::uint64_t>(*next_++);
      value |= (byte & (more_follows - 1)) << shift;
      if (byte >= more_follows) continue;
      if (value >= least && value <= most) return value;
      break;
    }
    failed_ = true;
    return least;
  }

  bool is_complete() const { return !failed_ && next_ == end_; }

 private:
  const std::byte* next_;
  const std::byte* end_;
  bool failed_ = false;
};

}  // namespace

void Slice::assign(const Plan& plan, Range range, Side side) {
  segments.clear();
  indices.clear();
  skip = 0;
  length = range.size();
  if (length == 0) return;

  const Plan::Block* const last = plan.block_at(range.end - 1);
  std::uint64_t begin = 0;
  std::pair<std::uint32_t, std::uint32_t> copied;
  for (const Plan::Block* block = plan.block_at(range.begin); block <= last; ++block) {
    std::uint32_t page = 0;
    if (segments.empty()) {
      page = plan.page_at(*block, range.begin);
      skip = range.begin - plan.page_begin(*block, page);
    }
    const std::uint32_t end_page =
        block == last ? plan.page_at(*block, range.end - 1) + 1 : block->count;
    // Pairs that use the same pages, as a model's layers do, share one list.
    if (const std::pair entries(block->first + page, block->first + end_page); entries != copied) {
      const auto all = plan.indices[side].begin();
      indices.insert(indices.end(), all + entries.first, all + entries.second);
      copied = entries;
    }
    const auto size_of = [&](std::uint32_t i) {
      return plan.page_begin(*block, i + 1) - plan.page_begin(*block, i);
    };
    while (page < end_page) {
      std::uint32_t count = end_page - page;
      std::uint64_t size = block->size;
      if (!plan.starts.empty()) {
        size = size_of(page);
        for (count = 1; page + count < end_page && size_of(page + count) == size;) ++count;
      }
      Segment& segment = segments.emplace_back(shape_of(plan, *block, side, size));
      segment.first = static_cast<unsigned>(indices.size()) - (end_page - page);
      segment.count = count;
      segment.begin = begin;
      begin += segment.page_bytes * count;
      page += count;
    }
  }
}

void Slice::encode(Bytes& out) const {
  const std::size_t start = out.size();
  out.resize(start + 10 * (3 + indices.size() + 15 * segments.size()));
  std::byte* next = out.data() + start;
  for (const std::uint64_t value : {skip, indices.size(), segments.size()})
    next = put_number(next, value);
  for (const std::uint64_t index : indices) next = put_number(next, index);
  for (const Segment& s : segments) {
    for (const std::uint64_t value : {s.region, s.base, s.stride, s.size})
      next = put_number(next, value);
    for (const unsigned value : {s.first, s.count, s.dimensions}) next = put_number(next, value);
    for (unsigned d = 0; d < s.dimensions; ++d)
      next = put_number(put_number(next, s.rows[d]), s.row_stride[d]);
  }
  out.resize(static_cast<std::size_t>(next - out.data()));
}

Status Slice::decode(ByteView bytes, std::uint64_t payload_bytes, SliceUse use) {
  NumberReader reader(bytes);
  length = payload_bytes;
  skip = reader.get();
  indices.resize(reader.get(0, max_indices(use)));
  segments.resize(reader.get(0, use == SliceUse::scope ? limits::scope_regions : max_segments));
  for (std::uint64_t& index : indices) index = reader.get();
  Checked total = 0;
  std::uint64_t pages = 0;
  bool sound = true;
  for (Segment& s : segments) {
    s = {};
    s.region = reader.get();
    s.base = reader.get();
    s.stride = reader.get();
    s.size = reader.get(1);
    s.first = static_cast<unsigned>(reader.get(0, max_indices(use)));
    s.count = static_cast<unsigned>(reader.get(1, max_indices(use)));
    s.dimensions = static_cast<unsigned>(reader.get(0, Segment::max_dimensions));
    Checked page_bytes = s.size;
    for (unsigned d = 0; d < s.dimensions; ++d) {
      s.rows[d] = reader.get(1);
      s.row_stride[d] = reader.get();
      page_bytes = page_bytes * s.rows[d];
    }
    s.page_bytes = page_bytes.value();
    s.begin = total.value();
    total = total + page_bytes * s.count;
    pages += s.count;
    sound &= s.first + s.count <= indices.size();
  }
  sound &= reader.is_complete() && (use != SliceUse::frame || pages <= max_pages) &&
           !total.overflowed() && (Checked(skip) + length).at_most(total.value()) &&
           (segments.empty() || skip < segments.front().page_bytes);
  if (sound) return {};
  return fail(ErrorCode::invalid_argument,
              "a frame's layout is malformed: {} segments, {} indices, skip {}, length {}",
              segments.size(), indices.size(), skip, length);
}

Checked Slice::Reach::operator()(const Segment& segment) {
  if (const std::pair entries(segment.first, segment.count); entries != searched_) {
    const auto first = indices_.begin() + segment.first;
    largest_ = *std::max_element(first, first + segment.count);
    searched_ = entries;
  }
  return Checked(largest_) * segment.stride + segment.base + page_extent(segment);
}

Segment whole_buffer(const std::byte* start, std::uint64_t length) {
  Segment whole{};
  whole.base = reinterpret_cast<std::uintptr_t>(start);
  whole.size = whole.page_bytes = length;
  whole.count = 1;
  return whole;
}

Checked page_extent(const Segment& segment) {
  Checked extent = segment.size;
  for (unsigned d = 0; d < segment.dimensions; ++d)
    extent = extent + Checked(segment.rows[d] - 1) * segment.row_stride[d];
  return extent;
}

}  // namespace railio::detail
