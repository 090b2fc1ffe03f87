#include "tests/support/layouts.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace railio::test {

RandomCall::RandomCall(std::mt19937_64& random, std::size_t pairs, std::uint64_t region_bytes)
    : random_(random), paged_(below(2) == 0) {
  paged_ ? make_pages(pairs, region_bytes) : make_batch(pairs, region_bytes);
}

RandomCall::Values RandomCall::places(std::uint64_t count, std::uint64_t limit) {
  Values all(limit);
  std::iota(all.begin(), all.end(), 0);
  const std::uint64_t stretch = std::array{1U, 1U, 3U, 50U}[below(4)];
  for (std::uint64_t i = limit / stretch; i > 1; --i) {
    std::swap_ranges(&all[(i - 1) * stretch], all.data() + i * stretch,
                     &all[below(i - 1) * stretch]);
  }
  all.resize(count);
  return all;
}

void RandomCall::make_batch(std::size_t pairs, std::uint64_t region_bytes) {
  const std::uint64_t slot =
      std::min(region_bytes, std::array<std::uint64_t, 5>{3, 64, 256, 5000, 300'000}[below(5)]);
  const std::uint64_t slots = std::min<std::uint64_t>(region_bytes / slot, 1500);
  const std::uint64_t count = 1 + below(slots);
  const bool even = below(2) == 0;
  if (below(2) == 0) chosen_.emplace();
  local_.indices = places(count, slots);
  remote_.indices = places(count, slots);
  for (std::uint64_t i = 0, pair = 0; i < count; ++i) {
    const std::uint64_t size = sizes_.emplace_back(even || below(3) == 0 ? slot : below(slot + 1));
    for (Side* side : {&local_, &remote_})
      side->indices[i] = side->indices[i] * slot + below(slot - size + 1);
    if (below(3) == 0) pair = below(pairs);
    if (chosen_) chosen_->push_back(pair);
  }
  for (std::size_t pair = 0; pair < (chosen_ ? 1 : pairs); ++pair) {
    for (std::uint64_t i = 0; i < count; ++i) {
      pieces_.push_back(
          {chosen_ ? (*chosen_)[i] : pair, local_.indices[i], remote_.indices[i], sizes_[i]});
    }
  }
}

void RandomCall::make_pages(std::size_t pairs, std::uint64_t region_bytes) {
  rows_.resize(1 + below(below(2) == 0 ? 1 : 4));
  for (std::uint64_t& extent : rows_) extent = 1 + below(3);
  // With gaps, a page spans at most 4^4 rows.
  const std::uint64_t largest = std::max<std::uint64_t>(1, region_bytes >> (2 * rows_.size() + 2));
  const std::uint64_t size =
      std::min(largest, std::array<std::uint64_t, 6>{1, 6, 24, 256, 4100, 70'000}[below(6)]);
  sizes_.resize(below(2) == 0 ? 1 : pairs);
  for (std::uint64_t& each : sizes_) each = below(2) == 0 ? size : below(size + 1);

  std::uint64_t slots = 5000;
  for (Side* side : {&local_, &remote_}) {
    std::uint64_t span = size;
    const bool dense = below(3) == 0;
    for (auto extent = rows_.rbegin(); extent != rows_.rend(); ++extent) {
      if (!dense) side->row_stride.insert(side->row_stride.begin(), span += below(2) * (span / 3));
      span *= *extent;
    }
    for (std::size_t i = below(2) == 0 ? 1 : pairs; i > 0; --i)
      side->stride.push_back(span + below(2) * below(span));
    for (std::size_t i = below(2) == 0 ? 1 : pairs; i > 0; --i)
      side->offset.push_back(below(2) * below(span));
    slots = std::min(slots, (region_bytes - span) / std::ranges::max(side->stride));
  }
  const std::uint64_t count = 1 + below(below(4) == 0 ? slots : std::min<std::uint64_t>(slots, 40));
  for (Side* side : {&local_, &remote_}) side->indices = places(count, slots);
  if (below(3) == 0) chosen_ = places(1 + below(pairs), pairs);

  for (std::size_t n = 0; n < (chosen_ ? chosen_->size() : pairs); ++n) {
    const std::size_t pair = chosen_ ? (*chosen_)[n] : n;
    const auto of = [pair](const Values& values) { return values[values.size() == 1 ? 0 : pair]; };
    for (std::uint64_t i = 0; i < count; ++i) {
      list_rows({pair, of(local_.offset) + local_.indices[i] * of(local_.stride),
                 of(remote_.offset) + remote_.indices[i] * of(remote_.stride), of(sizes_)},
                0);
    }
  }
}

void RandomCall::list_rows(Piece piece, std::size_t dimension) {
  if (dimension == rows_.size()) return pieces_.push_back(piece);
  const std::uint64_t dense =
      std::accumulate(rows_.begin() + static_cast<std::ptrdiff_t>(dimension) + 1, rows_.end(),
                      piece.size, std::multiplies<>());
  for (std::uint64_t row = 0; row < rows_[dimension]; ++row) {
    list_rows(piece, dimension + 1);
    piece.local += local_.row_stride.empty() ? dense : local_.row_stride[dimension];
    piece.remote += remote_.row_stride.empty() ? dense : remote_.row_stride[dimension];
  }
}

Selection RandomCall::chosen() const { return chosen_ ? Selection(*chosen_) : Selection(); }

Result<Transfer> RandomCall::submit(const Session& session, bool read, const How& how) const {
  if (paged_) {
    return (session.*(read ? &Session::read_pages : &Session::write_pages))(
        local_.pages(), remote_.pages(), sizes_, rows_, chosen(), how);
  }
  return (session.*(read ? &Session::batch_read : &Session::batch_write))(
      local_.indices, remote_.indices, sizes_, chosen(), how);
}

Result<detail::Plan> RandomCall::plan(std::span<const detail::PairBounds> bounds) const {
  return paged_ ? plan_pages(bounds, local_.pages(), remote_.pages(), sizes_, rows_, chosen())
                : plan_batch(bounds, local_.indices, remote_.indices, sizes_, chosen());
}

}  // namespace railio::test
