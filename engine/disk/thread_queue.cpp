#include <unistd.h>

#include <cerrno>

#include "engine/disk/disk_queue.h"

namespace railio::detail {
namespace {

class ThreadQueue final : public DiskQueue {
 public:
  explicit ThreadQueue(Executor& executor) : executor_(executor) {}

  const char* name() const override { return "a thread pool"; }
  void submit(DiskRequest& request) override {
    executor_.post(Executor::Kind::disk, [&request] { execute(request); });
  }

 private:
  Executor& executor_;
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

std::unique_ptr<DiskQueue> make_thread_queue(Executor& executor) {
  return std::make_unique<ThreadQueue>(executor);
}

}  // namespace railio::detail
