#pragma once

#include <atomic>
#include <optional>

#include "engine/disk/extents.h"
#include "engine/disk/file.h"

namespace railio::detail {

/// One chunk's bytes, on their way between files and host memory. It starts when it is made. The
/// slices, the memory and the files must stand until it has ended.
class DiskJob {
 public:
  struct Terms {
    /// To the files.
    bool writes = false;
    bool is_durable = false;
    /// The memory is a mapped file, so the CPU touches it only through the checked copies.
    bool may_vanish = false;
  };

  /// The cause when a file ends before the job's range does. The others are errnos.
  static constexpr int file_has_shrunk = 1 << 16;
  struct Failure {
    const File* file = nullptr;
    int cause = 0;
    bool is_of_sync = false;
  };

  /// `files` is as FileExtents takes it, and is not empty.
  DiskJob(const Slice& files, const Slice& memory, Terms terms);
  /// For memory that is one buffer.
  DiskJob(const Slice& files, std::byte* buffer, Terms terms);
  DiskJob(const DiskJob&) = delete;
  DiskJob& operator=(const DiskJob&) = delete;
  /// It waits for the kernel. Only a failed engine destroys a job that has not ended.
  ~DiskJob();

  /// The kernel has finished with its memory and its parts of the files.
  bool has_ended() const { return has_ended_.load(std::memory_order_acquire); }
  /// It starts no further request, and fails. Says whether it has ended.
  bool stop();

  // Once it has ended.
  /// It names the file by its label.
  std::optional<Error> error() const;
  /// With an error.
  const std::string& failed_path() const { return failure_.file->path; }

 private:
  friend class Disks;

  void start(const Slice& files);
  void fail(Failure failure) {
    if (failure_.file == nullptr) failure_ = failure;
  }

  const Terms terms_;
  const Slice buffer_;
  File& first_file_;
  /// Disks has these under its mutex, until the job has ended.
  FileExtents extents_;
  /// One for the rest of the extents, and one for each request or sync that it waits for.
  std::size_t unfinished_ = 1;
  /// All its requests have ended, and only syncs may be left.
  bool has_written_ = false;
  /// For a durable job: each file, and the count of its failed syncs when the job began.
  std::vector<std::pair<File*, std::uint64_t>> to_sync_;
  Failure failure_;
  std::atomic<bool> has_ended_ = false;
};

}  // namespace railio::detail
