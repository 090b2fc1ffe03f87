#include <unistd.h>

#include <cerrno>

#include "engine/base/errors.h"
#include "engine/disk/disk_queue.h"
#include "engine/runtime/threads.h"

namespace railio::detail {
namespace {

class ThreadQueue final : public DiskQueue {
 public:
  explicit ThreadQueue(std::shared_ptr<Executor> threads) : threads_(std::move(threads)) {}

  const char* name() const override { return "a thread pool"; }
  void submit(DiskRequest& request) override {
    threads_->post(Executor::Kind::disk, [&request] { execute(request); });
  }

 private:
  const std::shared_ptr<Executor> threads_;
};

}  // namespace

void execute(DiskRequest& request) {
  if (const int refusal = request.prepare(); refusal != 0) return request.ended(refusal);
  const auto call = request.kind == DiskRequest::Kind::read ? preadv : pwritev;
  const ssize_t result =
      request.kind == DiskRequest::Kind::sync
          ? fdatasync(request.fd)
          : call(request.fd, request.vectors.data(), static_cast<int>(request.vectors.size()),
                 static_cast<off_t>(request.offset));
  request.ended(result < 0 ? -errno : result);
}

Result<std::unique_ptr<DiskQueue>> make_thread_queue() {
  RAILIO_TRY_GET(threads, make_helper_threads());
  return std::make_unique<ThreadQueue>(std::move(threads));
}

}  // namespace railio::detail
