#pragma once

#include "engine/disk/disk_buffers.h"
#include "engine/disk/disk_job.h"
#include "engine/disk/disk_queue.h"

namespace railio::detail {

/// Moves one extent, in as many calls as the kernel needs.
class ExtentRequest : public DiskRequest {
 public:
  ExtentRequest(DiskBuffers& buffers, DiskJob::Terms terms) : buffers_(buffers), terms_(terms) {}

  /// Once `extent` is set.
  void submit();

  FileExtent extent;

 protected:
  /// With 0, or the cause as DiskJob::Failure has it. It may destroy the request.
  virtual void finished(int cause) noexcept = 0;

 private:
  int prepare() noexcept final;
  void ended(std::int64_t result) noexcept final;
  /// Between the pieces and the buffer. Gives 0 or a cause.
  int copy_pieces() const;
  void skip(std::uint64_t bytes);

  DiskBuffers& buffers_;
  const DiskJob::Terms terms_;
  std::vector<iovec> all_vectors_;
  DiskBuffers::Loan buffer_;
};

}  // namespace railio::detail
