#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "engine/plan/slice.h"

namespace railio::detail {

/// Contiguous bytes of one region.
struct Run {
  std::uint64_t region = 0;
  std::uint64_t start = 0;
  std::uint64_t length = 0;
};

/// Walks a slice in order, merging pieces that touch. It views the slice, and is cheap to copy.
class Runs {
 public:
  Runs() = default;

  explicit Runs(const Slice& slice) : left_(slice.length) {
    if (left_ > 0) start(slice, slice.segments.data(), 0, slice.skip);
  }

  /// A part of the slice's bytes, which is not empty.
  Runs(const Slice& slice, Range range) : left_(range.size()) {
    const std::uint64_t position = slice.skip + range.begin;
    const Segment& segment =
        *std::prev(std::ranges::upper_bound(slice.segments, position, {}, &Segment::begin));
    const std::uint64_t into = position - segment.begin;
    start(slice, &segment, into / segment.page_bytes, into % segment.page_bytes);
  }

  std::uint64_t left() const { return left_; }

  /// The next run, of at most `most` bytes. Neither that nor left() is 0.
  Run next(std::uint64_t most) {
    most = std::min(most, left_);
    // The usual case, in a third of the instructions: a whole page that does not touch the next.
    if (const std::uint64_t size = segment_->size;
        segment_->dimensions == 0 && into_row_ == 0 && size <= most && page_ != last_page_) {
      const std::uint64_t following = segment_->base + page_[1] * segment_->stride;
      if (following != row_start_ + size) {
        ++page_;
        left_ -= size;
        return {segment_->region, std::exchange(row_start_, following), size};
      }
    }
    Run run{segment_->region, row_start_ + into_row_, 0};
    do {
      const std::uint64_t taken = std::min(segment_->size - into_row_, most - run.length);
      run.length += taken;
      into_row_ += taken;
      if (into_row_ < segment_->size || run.length == left_) break;
      next_row();
    } while (run.length < most && row_start_ == run.start + run.length &&
             segment_->region == run.region);
    left_ -= run.length;
    return run;
  }

  void skip(std::uint64_t bytes) {
    while (bytes > 0) bytes -= next(bytes).length;
  }

 private:
  void start(const Slice& slice, const Segment* segment, std::uint64_t page, std::uint64_t skip) {
    indices_ = slice.indices.data();
    enter(segment, page);
    std::uint64_t row = skip / segment_->size;
    for (unsigned d = 0; d < segment_->dimensions; row /= segment_->rows[d++]) {
      row_[d] = row % segment_->rows[d];
      row_start_ += row_[d] * segment_->row_stride[d];
    }
    into_row_ = skip % segment_->size;
  }

  void enter(const Segment* segment, std::uint64_t page = 0) {
    segment_ = segment;
    page_ = indices_ + segment->first + page;
    last_page_ = indices_ + segment->first + segment->count - 1;
    row_start_ = segment->base + *page_ * segment->stride;
  }

  void next_row() {
    into_row_ = 0;
    for (unsigned d = 0; d < segment_->dimensions; ++d) {
      if (++row_[d] < segment_->rows[d]) {
        row_start_ += segment_->row_stride[d];
        return;
      }
      row_start_ -= (row_[d] - 1) * segment_->row_stride[d];
      row_[d] = 0;
    }
    if (page_ == last_page_) {
      enter(segment_ + 1);
    } else {
      row_start_ = segment_->base + *++page_ * segment_->stride;
    }
  }

  const std::uint64_t* indices_ = nullptr;
  const Segment* segment_ = nullptr;
  const std::uint64_t* page_ = nullptr;
  const std::uint64_t* last_page_ = nullptr;
  std::array<std::uint64_t, Segment::max_dimensions> row_{};
  std::uint64_t row_start_ = 0;
  std::uint64_t into_row_ = 0;
  std::uint64_t left_ = 0;
};

}  // namespace railio::detail
