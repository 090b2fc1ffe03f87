#include "engine/disk/files.h"

#include <algorithm>

#include "engine/base/errors.h"
#include "railio/limits.h"

namespace railio::detail {

Result<const Files::Disk*> Files::disk_of(dev_t device, std::optional<Error>& fallback) {
  if (const auto known = by_device_.find(device); known != by_device_.end()) return &known->second;
  const Options& options = runtime_.options;
  if (!disks_) disks_ = std::make_unique<Disks>(static_cast<unsigned>(*options.file_depth));
  const bool is_preferred = *options.io_uring && make_queue_;
  Result<std::unique_ptr<DiskQueue>> queue = is_preferred ? make_queue_() : make_thread_queue();
  if (!queue && is_preferred) {
    if (!*options.fallback) {
      return fail(ErrorCode::unsupported,
                  "io_uring cannot be used: {}; fallback is off, so set io_uring to false",
                  queue.error().message);
    }
    if (!std::exchange(has_fallen_back_, true)) fallback = queue.error();
    queue = make_thread_queue();
  }
  RAILIO_TRY(queue);
  const auto number = static_cast<std::uint8_t>(1 + by_device_.size() % 255);
  return &(by_device_[device] = {std::move(*queue), number});
}

std::shared_ptr<const std::uint64_t> Files::address_of(const OpenFile& file) {
  constexpr std::uint64_t first = std::uint64_t{1} << 63U;
  static_assert((limits::file_bytes + 1) * limits::regions == first);
  const std::pair key(file.device, file.inode);
  if (auto known = by_inode_[key].lock()) return known;
  auto unused = std::ranges::find_if(addresses_, &std::weak_ptr<const std::uint64_t>::expired);
  if (unused == addresses_.end()) unused = addresses_.emplace(unused);
  const auto number = static_cast<std::uint64_t>(unused - addresses_.begin());
  auto address = std::make_shared<const std::uint64_t>(first + number * (limits::file_bytes + 1));
  *unused = by_inode_[key] = address;
  if (by_inode_.size() > 2 * addresses_.size())
    std::erase_if(by_inode_, [](const auto& entry) { return entry.second.expired(); });
  return address;
}

Result<std::shared_ptr<File>> Files::open(const std::filesystem::path& path,
                                          const FileOptions& options) {
  RAILIO_TRY_GET(opened, OpenFile::open(path, options));
  auto file = std::make_shared<File>(File{std::move(opened)});
  file->path = path.string();
  std::optional<Error> fallback;
  {
    const MutexLock lock(mutex_);
    RAILIO_TRY_GET(disk, disk_of(file->device, fallback));
    file->disks = disks_.get();
    file->queue = disk->queue.get();
    file->disk = disk->number;
    file->id = ++last_id_;
    const std::shared_ptr<const std::uint64_t> address = address_of(*file);
    file->address = *address;
    file->address_hold = address;
  }
  file->label = options.name.empty() ? fmt::format("file {}", file->id)
                                     : fmt::format("file '{}'", options.name);
  file->description =
      fmt::format("{} I/O through {}", file->direct ? "direct" : "buffered", file->queue->name());
  if (fallback) {
    runtime_.log(LogLevel::warning, "falling back to a thread pool for files: no io_uring: {}",
                 fallback->message);
    runtime_.locked([this] { ++runtime_.counters->fallbacks; });
  }
  return file;
}

void Files::add_to(Stats& stats) const {
  const MutexLock lock(mutex_);
  if (disks_) disks_->add_to(stats);
}

void Files::release() {
  const MutexLock lock(mutex_);
  by_device_.clear();
  disks_.reset();
}

}  // namespace railio::detail
