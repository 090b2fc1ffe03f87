#include <liburing.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <deque>

#include "engine/base/errors.h"
#include "engine/base/mutex.h"
#include "engine/base/unique_fd.h"
#include "engine/disk/disk_queue.h"
#include "engine/runtime/threads.h"

namespace railio::detail {
namespace {

/// One thread owns the ring, since even a submission can wait, for a file's metadata or its lock.
class UringQueue final : public DiskQueue {
 public:
  UringQueue() = default;
  UringQueue(const UringQueue&) = delete;
  UringQueue& operator=(const UringQueue&) = delete;

  /// No request is under way by now.
  ~UringQueue() override {
    if (thread_.joinable()) {
      is_stopping_ = true;
      eventfd_write(wake_.get(), 1);
      thread_.join();
    }
    if (ring_fd_.fd() < 0) return;
    ring_fd_.release(false);
    io_uring_queue_exit(&ring_);
  }

  Status start() {
    wake_ = UniqueFd([] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); });
    int result = wake_ ? 0 : -errno;
    ring_fd_ = CloseInChild([&] {
      if (result == 0) result = io_uring_queue_init(entries, &ring_, 0);
      return result == 0 ? ring_.ring_fd : -1;
    });
    if (result != 0) return fail(ErrorCode::unsupported, "{}", errno_text(-result));
    io_uring_ring_dontfork(&ring_);
    return start_thread("railio-disk", [this] { serve(); }).map([this](std::jthread thread) {
      thread_ = std::move(thread);
    });
  }

  const char* name() const override { return "io_uring"; }

  void submit(DiskRequest& request) override {
    const MutexLock lock(mutex_);
    waiting_.push_back(&request);
    if (std::exchange(is_asleep_, false)) eventfd_write(wake_.get(), 1);
  }

 private:
  static constexpr unsigned entries = 512;

  /// Null if it may sleep.
  DiskRequest* take() {
    const MutexLock lock(mutex_);
    is_asleep_ = waiting_.empty();
    if (waiting_.empty() || in_ring_ == entries) return nullptr;
    DiskRequest* const request = waiting_.front();
    waiting_.pop_front();
    return request;
  }

  void add(DiskRequest& request) {
    if (const int refusal = request.prepare(); refusal != 0) return request.ended(refusal);
    io_uring_sqe* const entry = io_uring_get_sqe(&ring_);
    const auto count = static_cast<unsigned>(request.vectors.size());
    if (request.kind == DiskRequest::Kind::sync) {
      io_uring_prep_fsync(entry, request.fd, IORING_FSYNC_DATASYNC);
    } else if (request.kind == DiskRequest::Kind::read) {
      io_uring_prep_readv(entry, request.fd, request.vectors.data(), count, request.offset);
    } else {
      io_uring_prep_writev(entry, request.fd, request.vectors.data(), count, request.offset);
    }
    io_uring_sqe_set_data(entry, &request);
    ++in_ring_;
  }

  void reap() {
    for (io_uring_cqe* entry = nullptr; io_uring_peek_cqe(&ring_, &entry) == 0;) {
      auto* const request = static_cast<DiskRequest*>(io_uring_cqe_get_data(entry));
      const int result = entry->res;
      io_uring_cqe_seen(&ring_, entry);
      --in_ring_;
      request->ended(result);
    }
  }

  void serve() {
    // The disk should not stand idle while a long batch is prepared.
    constexpr unsigned batch = 8;
    std::array<pollfd, 2> watched = {{{ring_.ring_fd, POLLIN, 0}, {wake_.get(), POLLIN, 0}}};
    while (!is_stopping_) {
      reap();
      while (DiskRequest* const request = take()) {
        add(*request);
        if (io_uring_sq_ready(&ring_) >= batch) io_uring_submit(&ring_);
      }
      io_uring_submit(&ring_);
      // What the kernel had no memory for stays in the ring, and is offered again.
      poll(watched.data(), watched.size(), io_uring_sq_ready(&ring_) > 0 ? 1 : -1);
      eventfd_t count = 0;
      if (watched[1].revents != 0) eventfd_read(wake_.get(), &count);
      const MutexLock lock(mutex_);
      is_asleep_ = false;
    }
  }

  UniqueFd wake_;
  io_uring ring_{};
  CloseInChild ring_fd_;
  unsigned in_ring_ = 0;
  Mutex mutex_;
  /// Disks bounds these.
  std::deque<DiskRequest*> waiting_ RAILIO_GUARDED_BY(mutex_);
  bool is_asleep_ RAILIO_GUARDED_BY(mutex_) = false;
  std::atomic<bool> is_stopping_ = false;
  std::jthread thread_;
};

}  // namespace

Result<std::unique_ptr<DiskQueue>> make_uring_queue() {
  auto queue = std::make_unique<UringQueue>();
  RAILIO_TRY(queue->start());
  return queue;
}

}  // namespace railio::detail
