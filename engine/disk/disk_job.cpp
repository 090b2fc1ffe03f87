#include "engine/disk/disk_job.h"

#include <algorithm>
#include <thread>

#include "engine/base/errors.h"
#include "engine/disk/disks.h"

namespace railio::detail {
namespace {

File& file_of(const Segment& segment) { return *reinterpret_cast<File*>(segment.region); }

}  // namespace

DiskJob::DiskJob(const Slice& files, const Slice& memory, Terms terms)
    : terms_(terms),
      first_file_(file_of(files.segments.front())),
      extents_(files, memory, terms.writes) {
  start(files);
}

DiskJob::DiskJob(const Slice& files, std::byte* buffer, Terms terms)
    : terms_(terms),
      buffer_{{whole_buffer(buffer, files.length)}, {0}, 0, files.length},
      first_file_(file_of(files.segments.front())),
      extents_(files, buffer_, terms.writes) {
  start(files);
}

void DiskJob::start(const Slice& files) {
  for (const Segment& segment : files.segments) {
    const std::pair<File*, std::uint64_t> entry(&file_of(segment), 0);
    if (terms_.is_durable && terms_.writes && std::ranges::count(to_sync_, entry) == 0)
      to_sync_.push_back(entry);
  }
  first_file_.disks->start(*this);
}

DiskJob::~DiskJob() {
  while (!stop()) std::this_thread::sleep_for(std::chrono::microseconds(100));
}

bool DiskJob::stop() {
  if (!has_ended()) first_file_.disks->stop(*this);
  return has_ended();
}

std::optional<Error> DiskJob::error() const {
  const auto& [file, cause, is_of_sync] = failure_;
  if (file == nullptr) return std::nullopt;
  const char* const action = is_of_sync ? "sync" : terms_.writes ? "write" : "read";
  if (cause == file_has_shrunk) {
    return make_error(ErrorCode::device, "cannot {} {}: it has shrunk from {} bytes", action,
                      file->label, file->size);
  }
  // The caller's arguments were sound, whatever the kernel calls the cause.
  const ErrorCode code = code_of_errno(cause);
  return make_error(
      code == ErrorCode::denied || code == ErrorCode::exhausted ? code : ErrorCode::device,
      "cannot {} {}: {}", action, file->label, errno_text(cause));
}

}  // namespace railio::detail
