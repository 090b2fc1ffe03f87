#pragma once

#include <vector>

#include "engine/plan/runs.h"

namespace railio::detail {

struct File;

/// Bytes that are contiguous both in a file and in memory.
struct FilePiece {
  std::uint64_t offset = 0;
  std::byte* memory = nullptr;
  std::uint64_t length = 0;
  File* file = nullptr;
};

/// The range of one file that one request moves.
struct FileExtent {
  enum class Way : std::uint8_t {
    cached,   ///< Through the page cache, to or from the pieces where they lie.
    direct,   ///< With no copy.
    bounced,  ///< Direct I/O on a buffer, which is copied.
  };

  File* file = nullptr;
  Way way = Way::cached;
  Range range;
  /// A bounced read has whole blocks, so it may reach past its pieces, and past the file's end.
  std::uint64_t needed_end = 0;
  std::vector<FilePiece> pieces;
};

/// Turns the two sides of a chunk into requests. Pieces that touch in the file share one, in
/// whatever order they are listed. Pure.
///
/// Direct I/O can only write whole blocks. Parts of blocks go through the page cache, so that the
/// kernel merges them with what other transfers, or other processes, write to the same block.
class FileExtents {
 public:
  static constexpr std::uint64_t max_bytes = 1 << 20;

  /// In `files`, each Segment::region is the address of a File. Both slices outlive this.
  FileExtents(const Slice& files, const Slice& memory, bool writes)
      : files_(files), memory_(memory), writes_(writes) {}

  /// False at the end.
  bool next(FileExtent& extent);

 private:
  void sort_next_batch();
  /// Where the pieces that follow each other from the first one end, at most at `limit`.
  std::uint64_t contiguous_end(std::uint64_t limit) const;
  /// Moves the pieces, or their parts, from the first one up to `end`.
  void take_until(std::uint64_t end, FileExtent& extent);
  void cut_write(std::uint64_t block, FileExtent& extent);
  void cut_read(std::uint64_t block, FileExtent& extent);

  Runs files_;
  Runs memory_;
  const bool writes_;
  /// What is left of each side's present run.
  Run in_file_;
  Run in_memory_;
  std::vector<FilePiece> batch_;
  std::size_t first_ = 0;
};

}  // namespace railio::detail
