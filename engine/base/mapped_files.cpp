#include "engine/base/mapped_files.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "engine/base/errors.h"

namespace railio::detail {
namespace {

Status check_count(long moved, std::size_t wanted) {
  if (moved == static_cast<long>(wanted)) return {};
  return fail(ErrorCode::device,
              "a page of a mapped file is missing; the file has shrunk, or its disk is full or has "
              "failed");
}

}  // namespace

bool has_checked_copies() {
  std::byte from{};
  std::byte to{};
  const iovec page{&from, 1};
  return checked_gather({&page, 1}, {&to, 1}).has_value();
}

// The kernel pins the pages of the remote side one vector at a time, so that is the buffer's.
Status checked_gather(std::span<const iovec> pages, std::span<std::byte> to) {
  const iovec buffer{to.data(), to.size()};
  return check_count(process_vm_writev(gettid(), pages.data(), pages.size(), &buffer, 1, 0),
                     to.size());
}

Status checked_scatter(std::span<const std::byte> from, std::span<const iovec> pages) {
  const iovec buffer{const_cast<std::byte*>(from.data()), from.size()};
  return check_count(process_vm_readv(gettid(), pages.data(), pages.size(), &buffer, 1, 0),
                     from.size());
}

// The kernel adds 0 atomically, which faults the page in for writing, and wakes nobody.
Status check_present(std::byte* word) {
  int unused = 0;
  const long woken = syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, 0, word,
                             FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0));
  return check_count(std::min(woken, 0L), 0);
}

}  // namespace railio::detail
