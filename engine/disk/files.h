#pragma once

#include <map>

#include "engine/disk/disks.h"
#include "engine/runtime/runtime.h"

namespace railio::detail {

/// Opens an engine's files, and starts its disk I/O at the first of them. Safe from any thread.
class Files {
 public:
  using MakeQueue = std::function<Result<std::unique_ptr<DiskQueue>>()>;

  /// `make_queue` gives the queue to prefer to the thread pool.
  Files(Runtime& runtime, MakeQueue make_queue)
      : runtime_(runtime), make_queue_(std::move(make_queue)) {}

  /// Without the engine's lock; it blocks.
  Result<std::shared_ptr<File>> open(const std::filesystem::path& path, const FileOptions& options);
  void add_to(Stats& stats) const;
  /// Once no lane and no helper thread is left.
  void release();

 private:
  struct Disk {
    std::unique_ptr<DiskQueue> queue;
    std::uint8_t number = 0;
  };

  /// Sets `fallback` if that is the first to go without io_uring.
  Result<const Disk*> disk_of(dev_t device, std::optional<Error>& fallback) RAILIO_REQUIRES(mutex_);
  std::shared_ptr<const std::uint64_t> address_of(const OpenFile& file) RAILIO_REQUIRES(mutex_);

  Runtime& runtime_;
  const MakeQueue make_queue_;
  mutable Mutex mutex_;
  std::unique_ptr<Disks> disks_ RAILIO_GUARDED_BY(mutex_);
  /// Each has a queue of its own, so that one which hangs holds up no other. They go before
  /// `disks_`, since their threads may still be leaving its mutex.
  std::map<dev_t, Disk> by_device_ RAILIO_GUARDED_BY(mutex_);
  bool has_fallen_back_ RAILIO_GUARDED_BY(mutex_) = false;
  std::uint64_t last_id_ RAILIO_GUARDED_BY(mutex_) = 0;
  /// File::address, by its number and by the file's device and inode.
  std::vector<std::weak_ptr<const std::uint64_t>> addresses_ RAILIO_GUARDED_BY(mutex_);
  std::map<std::pair<dev_t, ino_t>, std::weak_ptr<const std::uint64_t>> by_inode_
      RAILIO_GUARDED_BY(mutex_);
};

}  // namespace railio::detail
