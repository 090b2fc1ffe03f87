#include "engine/disk/extent_request.h"

#include <sys/stat.h>

#include <cerrno>
#include <cstring>

#include "engine/base/errors.h"
#include "engine/base/host_memory.h"

namespace railio::detail {

void ExtentRequest::submit() {
  kind = terms_.writes ? Kind::write : Kind::read;
  fd = (extent.way == FileExtent::Way::cached ? extent.file->cached : extent.file->direct).get();
  offset = extent.range.begin;
  if (extent.way == FileExtent::Way::bounced) {
    buffer_ = buffers_.take(extent.range.size());
    all_vectors_.push_back({buffer_.get(), extent.range.size()});
  } else {
    all_vectors_.reserve(extent.pieces.size());
    for (const FilePiece& piece : extent.pieces)
      all_vectors_.push_back({piece.memory, piece.length});
  }
  vectors = all_vectors_;
  extent.file->queue->submit(*this);
}

int ExtentRequest::copy_pieces() const {
  for (const FilePiece& piece : extent.pieces) {
    iovec from{piece.memory, piece.length};
    iovec to{buffer_.get() + (piece.offset - extent.range.begin), piece.length};
    if (!terms_.writes) std::swap(from, to);
    if (!terms_.may_vanish) {
      std::memcpy(to.iov_base, from.iov_base, piece.length);
    } else if (!checked_copy({&from, 1}, {&to, 1})) {
      return EFAULT;
    }
  }
  return 0;
}

int ExtentRequest::prepare() noexcept try {
  if (!terms_.writes) return 0;
  // The write would make the file grow again.
  if (struct stat status{}; extent.file->inode != 0 && fstat(fd, &status) == 0 &&
                            std::cmp_less(status.st_size, extent.range.end))
    return -DiskJob::file_has_shrunk;
  return buffer_ ? -copy_pieces() : 0;
} catch (const std::bad_alloc&) {
  return -ENOMEM;
}

void ExtentRequest::skip(std::uint64_t bytes) {
  offset += bytes;
  for (; bytes >= vectors.front().iov_len; vectors = vectors.subspan(1))
    bytes -= vectors.front().iov_len;
  iovec& next = vectors.front();
  next = {static_cast<std::byte*>(next.iov_base) + bytes, next.iov_len - bytes};
}

void ExtentRequest::ended(std::int64_t result) noexcept {
  int cause = result < 0 ? static_cast<int>(-result) : 0;
  const auto moved = static_cast<std::uint64_t>(std::max<std::int64_t>(result, 0));
  try {
    if (cause == EINTR || cause == EAGAIN) return extent.file->queue->submit(*this);
    if (cause == 0 && offset + moved < extent.needed_end) {
      // Direct I/O goes on from a whole block. If a read has none, it has met the file's end.
      const std::uint64_t unit = extent.way == FileExtent::Way::cached ? 1 : extent.file->block;
      if (moved >= unit) return skip(moved / unit * unit), extent.file->queue->submit(*this);
      cause = terms_.writes ? ENOSPC : DiskJob::file_has_shrunk;
    }
    if (cause == 0 && buffer_ && !terms_.writes) cause = copy_pieces();
  } catch (const std::bad_alloc&) {
    cause = ENOMEM;
  }
  buffer_.reset();
  finished(cause);
}

}  // namespace railio::detail
