#include "engine/disk/open_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <bit>
#include <cerrno>
#include <vector>

#include "engine/base/errors.h"
#include "engine/disk/disk_buffers.h"
#include "railio/limits.h"

namespace railio::detail {
namespace {

tl::unexpected<Error> failure_of_call(int number = errno) {
  return fail(code_of_errno(number), "{}", errno_text(number));
}

/// Without O_NONBLOCK, opening a FIFO would block for ever.
Result<FileFd> open_path(const std::filesystem::path& path, int flags) {
  const int fd = ::open(path.c_str(), flags | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, S_IRUSR | S_IWUSR);
  if (fd < 0) return failure_of_call();
  FileFd file(fd);
  if (fcntl(fd, F_SETFL, flags & O_DIRECT) != 0) return failure_of_call();
  return file;
}

/// The space is reserved where that can be done, so that a full disk shows now.
Status extend(const FileFd& file, std::uint64_t from, std::uint64_t to) {
  // A failed fallocate keeps what it has taken.
  if (struct statvfs space{}; fstatvfs(file.get(), &space) == 0 && space.f_blocks != 0 &&
                              space.f_bavail * space.f_frsize < to - from) {
    return fail(ErrorCode::exhausted, "it needs {} more bytes, and its file system has {} left",
                to - from, space.f_bavail * space.f_frsize);
  }
  int result = fallocate(file.get(), 0, static_cast<off_t>(from), static_cast<off_t>(to - from));
  if (result != 0 && errno == EOPNOTSUPP) result = ftruncate(file.get(), static_cast<off_t>(to));
  return result == 0 ? Status() : failure_of_call();
}

/// Without this, a power cut could take a new file away, whatever was written to it durably.
Status sync_name(const std::filesystem::path& path) {
  std::error_code ignored;
  const Result<FileFd> folder = open_path(canonical(path, ignored).parent_path(), O_DIRECTORY);
  // A file may have no name, or lie in a folder that cannot be read.
  if (!folder) {
    const ErrorCode code = folder.error().code;
    return code == ErrorCode::not_found || code == ErrorCode::denied ? Status()
                                                                     : fail(folder.error());
  }
  return fsync(folder->get()) == 0 || errno == EINVAL ? Status() : failure_of_call();
}

Status open_direct(const std::filesystem::path& path, const struct stat& status, OpenFile& file) {
  RAILIO_TRY_GET(direct, open_path(path, (file.is_writable ? O_RDWR : O_RDONLY) | O_DIRECT));
  if (struct stat again{}; fstat(direct.get(), &again) != 0 || again.st_ino != status.st_ino)
    return fail(ErrorCode::device, "it was replaced while it was being opened");
  // A larger size is a network file system's preference, and no requirement.
  constexpr std::uint64_t largest_block = 64 << 10;
  const auto stated = static_cast<std::uint64_t>(status.st_blksize);
  // Never under a page, so that no page is written both directly and through the cache.
  const std::uint64_t block =
      std::max<std::uint64_t>(DiskBuffers::alignment(),
                              std::has_single_bit(stated) && stated <= largest_block ? stated : 0);
  // Some file systems take the flag, and then refuse the I/O.
  std::vector<std::byte> room(2 * block);
  std::byte* const aligned = room.data() + -reinterpret_cast<std::uintptr_t>(room.data()) % block;
  if (pread(direct.get(), aligned, block, 0) < 0 && errno == EINVAL) return failure_of_call();
  file.direct = std::move(direct);
  file.block = block;
  return {};
}

Status finish_opening(const std::filesystem::path& path, const FileOptions& options,
                      OpenFile& file) {
  struct stat status {};
  if (fstat(file.cached.get(), &status) != 0) return failure_of_call();
  const bool is_device = S_ISBLK(status.st_mode);
  if (!is_device && !S_ISREG(status.st_mode))
    return fail(ErrorCode::invalid_argument, "it is neither a regular file nor a block device");
  file.device = is_device ? status.st_rdev : status.st_dev;
  file.inode = is_device ? 0 : status.st_ino;
  const off_t end = lseek(file.cached.get(), 0, SEEK_END);
  if (end < 0) return failure_of_call();
  const auto present = static_cast<std::uint64_t>(end);
  file.size = options.size.value_or(present);
  if (file.size == 0)
    return fail(ErrorCode::invalid_argument, "it is empty; give a size, and access write");
  if (file.size > limits::file_bytes) {
    return fail(ErrorCode::invalid_argument, "the size is {}, and the limit is {}", file.size,
                limits::file_bytes);
  }
  if (file.size > present && (is_device || !file.is_writable)) {
    return fail(ErrorCode::invalid_argument, "it has {} bytes, and the size given is {}", present,
                file.size);
  }
  if (options.direct.value_or(true)) {
    const Status direct = open_direct(path, status, file);
    if (!direct && direct.error().code != ErrorCode::invalid_argument) return fail(direct.error());
    if (!direct && options.direct)
      return fail(ErrorCode::unsupported, "its file system has no direct I/O");
  }
  if (file.size <= present) return {};
  return extend(file.cached, present, file.size).and_then([&] { return sync_name(path); });
}

}  // namespace

ErrorCode code_of_errno(int number) {
  switch (number) {
    case ENOENT:
    case ENOTDIR:
      return ErrorCode::not_found;
    case EACCES:
    case EPERM:
    case EROFS:
      return ErrorCode::denied;
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
    case ENOMEM:
    case EMFILE:
    case ENFILE:
      return ErrorCode::exhausted;
    case EINVAL:
    case EISDIR:
    case ELOOP:
    case ENAMETOOLONG:
      return ErrorCode::invalid_argument;
    default:
      return ErrorCode::device;
  }
}

Result<OpenFile> OpenFile::open(const std::filesystem::path& path, const FileOptions& options) {
  if (path.native().find('\0') != std::string::npos)
    return fail(ErrorCode::invalid_argument, "the path has a null character");
  if (options.size == 0U) return fail(ErrorCode::invalid_argument, "the size is 0");
  const bool is_writable = options.access != Access::read;
  Result<FileFd> cached = open_path(path, is_writable ? O_RDWR : O_RDONLY);
  if (!cached && cached.error().code == ErrorCode::not_found && is_writable && options.size)
    cached = open_path(path, O_RDWR | O_CREAT);
  RAILIO_TRY(cached);
  OpenFile file{.cached = std::move(*cached), .is_writable = is_writable};
  RAILIO_TRY(finish_opening(path, options, file));
  return file;
}

}  // namespace railio::detail
