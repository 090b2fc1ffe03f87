// Compiled for the host and, in front of the copy kernel, for the GPU: it may include nothing.
#ifndef RAILIO_SEGMENT_H
#define RAILIO_SEGMENT_H

namespace railio {

/// Pages of one region that all have the same shape. This is the compact form in which a layout
/// reaches the wire and the GPU kernel.
///
/// Page `i` starts at `base + indices[first + i] * stride`. It is a nest of `dimensions` loops,
/// innermost first, around a row of `size` bytes.
struct Segment {
  using Word = unsigned long;  // std::uint64_t, on every platform that railio runs on
  enum : unsigned { max_dimensions = 4 };

  Word region;
  Word base;
  Word stride;
  Word size;
  Word rows[max_dimensions];        // NOLINT(modernize-avoid-c-arrays): no std::array on the GPU
  Word row_stride[max_dimensions];  // NOLINT(modernize-avoid-c-arrays)
  /// `size` times all the rows.
  Word page_bytes;
  /// The bytes of all the segments before this one.
  Word begin;
  unsigned first;
  unsigned count;
  unsigned dimensions;
};

}  // namespace railio

#endif
