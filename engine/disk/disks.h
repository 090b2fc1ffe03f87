#pragma once

#include <deque>
#include <functional>
#include <map>

#include "engine/base/mutex.h"
#include "engine/disk/disk_buffers.h"
#include "engine/disk/disk_job.h"
#include "engine/disk/disk_queue.h"
#include "railio/stats.h"

namespace railio::detail {

/// An engine's disk I/O: it takes each device's jobs in order, keeps the device's queue full, and
/// lets one sync serve all the jobs that wait for it. Safe from any thread; no call waits.
class Disks {
 public:
  explicit Disks(unsigned depth);
  Disks(const Disks&) = delete;
  Disks& operator=(const Disks&) = delete;
  ~Disks();

  DiskBuffers& buffers() { return buffers_; }
  void add_to(Stats& stats) const;

  // For DiskJob.
  void start(DiskJob& job);
  void stop(DiskJob& job);

 private:
  class Transfer;
  struct Sync;

  /// Each has its own limits, so that one which hangs holds up no other.
  struct Device {
    /// Those that have extents left. Each is a chunk on some lane.
    std::deque<DiskJob*> jobs;
    unsigned requests = 0;
    std::uint64_t bytes = 0;
  };

  void fill(Device& device) noexcept RAILIO_REQUIRES(mutex_);
  /// False if the job has no extent left.
  bool submit_next(Device& device, DiskJob& job) RAILIO_REQUIRES(mutex_);
  void on_finished(Device& device, DiskJob& job, const FileExtent& extent, int cause);
  /// Takes one off what the job waits for. With none left, it syncs or ends.
  void count_down(DiskJob& job) noexcept RAILIO_REQUIRES(mutex_);
  void join_sync(DiskJob& job, File& file) RAILIO_REQUIRES(mutex_);
  void on_synced(Sync& sync, int cause) noexcept;
  void end_covered(Sync& sync, int cause) noexcept RAILIO_REQUIRES(mutex_);

  const unsigned depth_;
  DiskBuffers buffers_;
  mutable Mutex mutex_;
  std::map<dev_t, Device> devices_ RAILIO_GUARDED_BY(mutex_);
  /// By the file's id, while one runs.
  std::map<std::uint64_t, std::unique_ptr<Sync>> syncs_ RAILIO_GUARDED_BY(mutex_);
  std::uint64_t requests_ RAILIO_GUARDED_BY(mutex_) = 0;
  std::uint64_t bounced_bytes_ RAILIO_GUARDED_BY(mutex_) = 0;
  std::uint64_t sync_count_ RAILIO_GUARDED_BY(mutex_) = 0;
};

}  // namespace railio::detail
