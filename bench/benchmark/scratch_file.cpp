#include "benchmark/scratch_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "command/common/errors.h"

namespace railio::bench {
namespace {

std::string folder() {
  const char* const given =
      std::getenv("TMPDIR");  // NOLINT(concurrency-mt-unsafe): nothing sets it
  return given != nullptr && *given != '\0' ? given : "/var/tmp";
}

[[noreturn]] void fail_to(std::string_view action) {
  const std::string cause = std::system_category().message(errno);
  throw Failure(fmt::format("cannot {} a file in {}: {}; set TMPDIR", action, folder(), cause));
}

}  // namespace

ScratchFile::ScratchFile() {
  std::string name = folder() + "/railio-bench-XXXXXX";
  std::FILE* const file = fdopen(mkostemp(name.data(), O_CLOEXEC), "r+");
  if (file == nullptr) fail_to("make");
  file_ = {file, std::fclose};
  unlink(name.c_str());
}

std::filesystem::path ScratchFile::path() const {
  return fmt::format("/proc/self/fd/{}", fileno(file_.get()));
}

void ScratchFile::load(std::span<std::byte> bytes) const {
  std::FILE* const file = file_.get();
  if (std::fseek(file, 0, SEEK_SET) != 0 ||
      (std::fread(bytes.data(), 1, bytes.size(), file) != bytes.size() && std::ferror(file) != 0))
    fail_to("read");
}

void ScratchFile::store(std::span<const std::byte> bytes) const {
  std::FILE* const file = file_.get();
  if (std::fseek(file, 0, SEEK_SET) != 0 ||
      std::fwrite(bytes.data(), 1, bytes.size(), file) != bytes.size() || std::fflush(file) != 0 ||
      fdatasync(fileno(file)) != 0)
    fail_to("write");
  posix_fadvise(fileno(file), 0, 0, POSIX_FADV_DONTNEED);
}

}  // namespace railio::bench
