#include "engine/disk/extents.h"

#include <algorithm>
#include <climits>

#include "engine/disk/disk_buffers.h"
#include "engine/disk/file.h"

namespace railio::detail {
namespace {

/// A chunk may have millions of rows, so they are sorted this many at a time.
constexpr std::size_t pieces_in_a_batch = 16384;

bool is_aligned(const FilePiece& piece, std::uint64_t block) {
  return piece.offset % block == 0 && piece.length % block == 0 &&
         reinterpret_cast<std::uintptr_t>(piece.memory) % DiskBuffers::alignment() == 0;
}

}  // namespace

void FileExtents::sort_next_batch() {
  batch_.clear();
  first_ = 0;
  while (batch_.size() < pieces_in_a_batch && (in_file_.length > 0 || files_.left() > 0)) {
    if (in_file_.length == 0) in_file_ = files_.next(files_.left());
    if (in_memory_.length == 0) in_memory_ = memory_.next(memory_.left());
    const std::uint64_t length = std::min(in_file_.length, in_memory_.length);
    batch_.push_back({in_file_.start, reinterpret_cast<std::byte*>(in_memory_.start), length,
                      reinterpret_cast<File*>(in_file_.region)});
    for (Run* run : {&in_file_, &in_memory_}) run->start += length, run->length -= length;
  }
  const auto place = [](const FilePiece& piece) { return std::pair(piece.file->id, piece.offset); };
  if (!std::ranges::is_sorted(batch_, {}, place)) std::ranges::sort(batch_, {}, place);
}

std::uint64_t FileExtents::contiguous_end(std::uint64_t limit) const {
  std::uint64_t end = batch_[first_].offset;
  for (std::size_t i = first_; i < std::min(batch_.size(), first_ + IOV_MAX) && end < limit; ++i) {
    if (batch_[i].file != batch_[first_].file || batch_[i].offset != end) break;
    end += batch_[i].length;
  }
  return std::min(end, limit);
}

void FileExtents::take_until(std::uint64_t end, FileExtent& extent) {
  for (std::uint64_t at = batch_[first_].offset; at < end;) {
    FilePiece& piece = batch_[first_];
    const std::uint64_t length = std::min(piece.length, end - at);
    extent.pieces.push_back({piece.offset, piece.memory, length, piece.file});
    piece = {at += length, piece.memory + length, piece.length - length, piece.file};
    if (piece.length == 0) ++first_;
  }
  extent.needed_end = std::max(extent.needed_end, end);
}

void FileExtents::cut_write(std::uint64_t block, FileExtent& extent) {
  const std::uint64_t begin = batch_[first_].offset;
  const std::uint64_t into_block = begin % block;
  std::uint64_t end = contiguous_end(begin + (into_block == 0 ? max_bytes : block - into_block));
  const bool has_whole_blocks = end - begin >= block;
  if (has_whole_blocks) end -= end % block;
  take_until(end, extent);
  extent.range = {begin, end};
  if (!has_whole_blocks) return;
  const auto is_in_place = [block](const FilePiece& piece) { return is_aligned(piece, block); };
  extent.way = std::ranges::all_of(extent.pieces, is_in_place) ? FileExtent::Way::direct
                                                               : FileExtent::Way::bounced;
}

void FileExtents::cut_read(std::uint64_t block, FileExtent& extent) {
  const std::uint64_t begin = batch_[first_].offset / block * block;
  const std::uint64_t limit = begin + max_bytes;
  std::uint64_t end = begin;
  // Of a piece that ends within a block, the whole blocks still need no copy.
  while (first_ < batch_.size() && end < limit && extent.pieces.size() < IOV_MAX) {
    FilePiece whole = batch_[first_];
    whole.length = std::min(whole.length / block * block, limit - end);
    if (whole.file != extent.file || whole.offset != end || whole.length == 0 ||
        !is_aligned(whole, block))
      break;
    take_until(end += whole.length, extent);
  }
  extent.way = end > begin ? FileExtent::Way::direct : FileExtent::Way::bounced;
  while (extent.way == FileExtent::Way::bounced && first_ < batch_.size()) {
    const FilePiece& piece = batch_[first_];
    if (piece.file != extent.file || piece.offset < begin || piece.offset >= limit ||
        piece.offset >= end + block)
      break;
    take_until(std::min(piece.offset + piece.length, limit), extent);
    end = divide_up(extent.needed_end, block) * block;
  }
  extent.range = {begin, end};
}

bool FileExtents::next(FileExtent& extent) {
  if (first_ == batch_.size()) sort_next_batch();
  if (batch_.empty()) return false;
  extent.file = batch_[first_].file;
  extent.way = FileExtent::Way::cached;
  extent.needed_end = 0;
  extent.pieces.clear();
  if (const std::uint64_t block = extent.file->block; block > 1) {
    writes_ ? cut_write(block, extent) : cut_read(block, extent);
  } else {
    extent.range = {batch_[first_].offset, contiguous_end(batch_[first_].offset + max_bytes)};
    take_until(extent.range.end, extent);
  }
  return true;
}

}  // namespace railio::detail
