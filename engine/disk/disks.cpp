#include "engine/disk/disks.h"

#include <algorithm>
#include <cerrno>

#include "engine/disk/extent_request.h"

namespace railio::detail {
namespace {

/// In flight on one device. It also bounds the buffers of pieces that are not aligned.
constexpr std::uint64_t max_device_bytes = 32 << 20;

}  // namespace

/// It owns itself from its submission until it has finished.
class Disks::Transfer final : public ExtentRequest {
 public:
  Transfer(Disks& disks, Device& device, DiskJob& job)
      : ExtentRequest(disks.buffers_, job.terms_), disks_(disks), device_(device), job_(job) {}

 private:
  void finished(int cause) noexcept override {
    const std::unique_ptr<Transfer> self(this);
    disks_.on_finished(device_, job_, extent, cause);
  }

  Disks& disks_;
  Device& device_;
  DiskJob& job_;
};

/// A sync covers only what was written before it began, so later jobs wait for the next.
struct Disks::Sync final : DiskRequest {
  Sync(Disks& owner, File& synced) : disks(owner), file(synced) {
    kind = Kind::sync;
    fd = file.cached.get();
  }
  void ended(std::int64_t result) noexcept override {
    disks.on_synced(*this, static_cast<int>(-result));
  }

  Disks& disks;
  File& file;
  std::vector<DiskJob*> covered;
  std::vector<DiskJob*> next;
};

Disks::Disks(unsigned depth) : depth_(depth) {}

Disks::~Disks() = default;

void Disks::add_to(Stats& stats) const {
  const MutexLock lock(mutex_);
  stats.file_requests = requests_;
  stats.file_bounced_bytes = bounced_bytes_;
  stats.file_syncs = sync_count_;
}

void Disks::start(DiskJob& job) {
  const MutexLock lock(mutex_);
  for (auto& [file, failed_syncs] : job.to_sync_) failed_syncs = file->failed_syncs;
  Device& device = devices_[job.first_file_.device];
  device.jobs.push_back(&job);
  fill(device);
}

void Disks::stop(DiskJob& job) {
  const MutexLock lock(mutex_);
  if (job.has_ended()) return;
  job.fail({&job.first_file_, ECANCELED});
  if (std::erase(devices_.at(job.first_file_.device).jobs, &job) > 0) count_down(job);
}

bool Disks::submit_next(Device& device, DiskJob& job) {
  auto transfer = std::make_unique<Transfer>(*this, device, job);
  if (!job.extents_.next(transfer->extent)) return false;
  const std::uint64_t bytes = transfer->extent.range.size();
  const bool is_bounced = transfer->extent.way == FileExtent::Way::bounced;
  transfer->submit();
  std::ignore = transfer.release();
  ++job.unfinished_;
  ++device.requests;
  device.bytes += bytes;
  ++requests_;
  bounced_bytes_ += is_bounced ? bytes : 0;
  return true;
}

void Disks::fill(Device& device) noexcept {
  while (!device.jobs.empty() && device.requests < depth_ && device.bytes < max_device_bytes) {
    DiskJob& job = *device.jobs.front();
    try {
      if (job.failure_.file == nullptr && submit_next(device, job)) continue;
    } catch (const std::bad_alloc&) {
      job.fail({&job.first_file_, ENOMEM});
    }
    device.jobs.pop_front();
    count_down(job);
  }
}

void Disks::on_finished(Device& device, DiskJob& job, const FileExtent& extent, int cause) {
  const MutexLock lock(mutex_);
  --device.requests;
  device.bytes -= extent.range.size();
  if (cause != 0) job.fail({extent.file, cause});
  count_down(job);
  fill(device);
}

void Disks::count_down(DiskJob& job) noexcept {
  if (--job.unfinished_ > 0) return;
  if (!std::exchange(job.has_written_, true)) {
    try {
      for (const auto& [file, failed_syncs] : job.to_sync_) {
        if (job.failure_.file == nullptr) join_sync(job, *file);
      }
    } catch (const std::bad_alloc&) {
      job.fail({&job.first_file_, ENOMEM, true});
    }
  }
  if (job.unfinished_ == 0) job.has_ended_.store(true, std::memory_order_release);
}

void Disks::join_sync(DiskJob& job, File& file) {
  std::unique_ptr<Sync>& running = syncs_[file.id];
  if (running) {
    running->next.push_back(&job);
  } else {
    auto sync = std::make_unique<Sync>(*this, file);
    sync->covered.push_back(&job);
    file.queue->submit(*sync);
    running = std::move(sync);
    ++sync_count_;
  }
  ++job.unfinished_;
}

// The kernel reports a failed write-back once. It may have been of any job that had begun by then.
void Disks::end_covered(Sync& sync, int cause) noexcept {
  File* const file = &sync.file;
  file->failed_syncs += cause != 0 ? 1 : 0;
  const std::uint64_t failed_syncs = file->failed_syncs;
  for (DiskJob* job : sync.covered) {
    if (std::ranges::count(job->to_sync_, std::pair(file, failed_syncs)) == 0)
      job->fail({file, cause != 0 ? cause : EIO, true});
    count_down(*job);
  }
  sync.covered = std::exchange(sync.next, {});
}

void Disks::on_synced(Sync& sync, int cause) noexcept {
  const MutexLock lock(mutex_);
  // The file may go as soon as its last job has ended.
  const std::uint64_t file = sync.file.id;
  end_covered(sync, cause);
  if (!sync.covered.empty()) {
    try {
      sync.file.queue->submit(sync);
      return void(++sync_count_);
    } catch (const std::bad_alloc&) {
      end_covered(sync, ENOMEM);
    }
  }
  syncs_.erase(file);
}

}  // namespace railio::detail
