#pragma once

#include <sys/uio.h>

#include <cstdint>
#include <memory>
#include <span>

#include "railio/error.h"

namespace railio::detail {

/// One system call's worth of work. It stands until ended() is called, and may go in that call.
struct DiskRequest {
  enum class Kind : std::uint8_t { read, write, sync };

  virtual ~DiskRequest() = default;
  /// On the queue's thread, just before the call. It gives 0, or else the result in its place.
  virtual int prepare() noexcept { return 0; }
  /// The bytes that were moved, or minus an errno.
  virtual void ended(std::int64_t result) noexcept = 0;

  Kind kind = Kind::read;
  int fd = -1;
  std::uint64_t offset = 0;
  std::span<iovec> vectors;
};

/// Hands requests to the kernel, in any order, on threads other than the caller's.
class DiskQueue {
 public:
  virtual ~DiskQueue() = default;
  /// To follow "through", in Session::explain().
  virtual const char* name() const = 0;
  /// From any thread. It never waits, and calls nothing of the request before it returns.
  virtual void submit(DiskRequest& request) = 0;
};

/// Carries a request out on this thread, with a blocking call.
void execute(DiskRequest& request);

/// It fails where a sandbox forbids io_uring, as Docker's default profile does.
Result<std::unique_ptr<DiskQueue>> make_uring_queue();
Result<std::unique_ptr<DiskQueue>> make_thread_queue();

}  // namespace railio::detail
