// What the copy kernel is given. It is compiled for the host and, in front of the kernel, for the
// GPU, so it may include nothing.
#ifndef RAILIO_COPY_WORK_H
#define RAILIO_COPY_WORK_H

// NOLINTBEGIN(modernize-avoid-c-arrays): there is no std::array on the GPU
namespace railio::gpu {

using Address = unsigned long;

/// A team of neighbouring threads copies one tile at a time, and each thread has all its words of
/// the tile in flight at once. A word has 16 bytes, or as many as the alignment allows.
enum : unsigned {
  block_threads = 1024,
  team_threads = 64,
  words_per_thread = 4,
  tile_words = team_threads * words_per_thread,
  /// A thread's words lie this far apart, so neighbouring threads touch whole cache lines.
  word_step = 8,
};

/// Divides any number under 2^31 by `value`, with a multiplication and a shift.
struct Divisor {
  unsigned value;
  unsigned multiplier;
  unsigned shift;
};

/// Where the words of a span lie on one side. Word `w` has the position `skip + w`. Its digits in
/// mixed radix, innermost first, are its place in a row, its row in each dimension, and its page.
struct alignas(16) SpanSide {
  enum : unsigned { max_dimensions = 4 };

  Address base;
  Address page_stride;
  /// Of the pages' 64-bit indices.
  Address indices;
  unsigned skip;
  unsigned dimensions;
  Divisor row_words;
  struct Dimension {
    Address stride;
    Divisor rows;
  } dimension[max_dimensions];
};

/// The kernel has a loop for each. The first five move 16-byte words, and are named for the
/// multiple of bytes that all rows have: the longer it is, the more words share one address.
enum class Loop : unsigned {
  pages_512,
  pages_256,
  pages_16,
  /// With dimensions.
  rows_256,
  rows_16,
  rows_8,
  rows_4,
  rows_2,
  rows_1,
};

/// A part of a copy in which neither side changes its shape.
struct Span {
  /// Tiles are numbered through all the spans of a copy.
  unsigned first_tile;
  unsigned end_tile;
  unsigned words;
  Loop loop;
  SpanSide from;
  SpanSide to;
};

/// The kernel's argument: some tiles of each of several copies.
struct Launch {
  enum : unsigned { max_copies = 32 };

  struct Copy {
    Address spans;
    /// The count of spans over the count of tiles, times 2^31.
    unsigned span_density;
    unsigned span_count;
    unsigned first_tile;
    unsigned tiles;
  };

  unsigned tiles_per_team;
  unsigned count;
  Copy copies[max_copies];
};

}  // namespace railio::gpu
// NOLINTEND(modernize-avoid-c-arrays)

#endif
