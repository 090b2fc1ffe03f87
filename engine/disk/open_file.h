#pragma once

#include <sys/types.h>

#include <filesystem>

#include "engine/base/unique_fd.h"
#include "railio/region.h"

namespace railio::detail {

/// A regular file or a block device, as it was when it was opened.
struct OpenFile {
  /// It may block. It creates or extends the file if the options say so, and never shortens it.
  static Result<OpenFile> open(const std::filesystem::path& path, const FileOptions& options);

  /// Through the page cache.
  FileFd cached;
  /// Unless it goes without direct I/O.
  FileFd direct{};
  /// What direct I/O has to be aligned to, in the file; 1 without that.
  std::uint64_t block = 1;
  std::uint64_t size = 0;
  bool is_writable = false;
  dev_t device = 0;
  /// 0 for a block device.
  ino_t inode = 0;
};

/// As a transfer or a registration reports it.
ErrorCode code_of_errno(int number);

}  // namespace railio::detail
