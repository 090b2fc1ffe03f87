#include "engine/base/shared_memory.h"

#include <fcntl.h>
#include <linux/memfd.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "engine/base/checked.h"
#include "engine/base/errors.h"

namespace railio::detail {
namespace {

constexpr std::size_t huge_page_bytes = 2 << 20;
/// F_SEAL_FUTURE_WRITE of Linux 5.1 and MADV_COLLAPSE of 6.1, which older headers lack.
constexpr int seal_future_write = 0x10;
constexpr int advise_collapse = 25;
constexpr int region_seals = F_SEAL_SHRINK | F_SEAL_GROW | seal_future_write | F_SEAL_SEAL;

tl::unexpected<Error> system_error(std::string_view what, std::size_t size) {
  return fail(ErrorCode::exhausted, "cannot {} {} bytes of shared memory: {}", what, size,
              errno_text(errno));
}

/// Huge pages can be mapped as such only at an address that is aligned to them. A peer's memory is
/// kept from forked children, which would hold it for as long as they live.
Result<std::shared_ptr<std::byte>> map_aligned(const UniqueFd& file, std::size_t size,
                                               bool is_own) {
  const std::size_t reserved = size + (size >= huge_page_bytes ? huge_page_bytes : 0);
  void* const room =
      mmap(nullptr, reserved, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (room == MAP_FAILED) return system_error("map", size);
  const std::shared_ptr<void> whole(room, [=, generation = fork_generation()](void* mapped) {
    if (is_own || generation == fork_generation()) munmap(mapped, reserved);
  });
  const std::size_t lead =
      reserved > size ? -reinterpret_cast<std::uintptr_t>(room) % huge_page_bytes : 0;
  std::byte* const start = static_cast<std::byte*>(room) + lead;
  const int protection = is_own ? PROT_READ | PROT_WRITE : PROT_READ;
  if (mmap(start, size, protection, MAP_SHARED | MAP_FIXED, file.get(), 0) == MAP_FAILED ||
      (!is_own && madvise(start, size, MADV_DONTFORK) != 0))
    return system_error("map", size);
  return std::shared_ptr<std::byte>(whole, start);
}

/// Collapsing fills a range's holes, so one small page in each saves copying the others.
void use_transparent_huge_pages(std::byte* start, std::size_t size) {
  size = size / huge_page_bytes * huge_page_bytes;
  madvise(start, size, MADV_HUGEPAGE);
  for (std::size_t at = 0; at < size; at += huge_page_bytes) start[at] = std::byte{0};
  madvise(start, size, advise_collapse);
}

/// With `reserved`, its pages come from the huge ones that the system has set aside.
Result<SharedMemory> allocate_file(std::size_t size, bool reserved) {
  const std::size_t page = reserved ? huge_page_bytes : static_cast<std::size_t>(getpagesize());
  const std::size_t whole = divide_up(size, page) * page;
  const unsigned flags =
      MFD_CLOEXEC | MFD_ALLOW_SEALING | (reserved ? MFD_HUGETLB | MFD_HUGE_2MB : 0U);
  auto file =
      std::make_shared<UniqueFd>([=] { return memfd_create(SharedMemory::file_name, flags); });
  if (!*file || ftruncate(file->get(), static_cast<off_t>(whole)) != 0)
    return system_error("allocate", size);
  RAILIO_TRY_GET(bytes, map_aligned(*file, whole, true));
  if (!reserved) use_transparent_huge_pages(bytes.get(), whole);
  // A page that is taken later could be refused, which is a signal and not an error. A signal that
  // interrupts the call undoes it, so each one is short.
  constexpr std::size_t step = 8 * huge_page_bytes;
  for (std::size_t at = 0; at < whole;) {
    const auto length = static_cast<off_t>(std::min(step, whole - at));
    if (fallocate(file->get(), 0, static_cast<off_t>(at), length) == 0) {
      at += step;
    } else if (errno != EINTR) {
      return system_error("allocate", size);
    }
  }
  if (fcntl(file->get(), F_ADD_SEALS, region_seals) != 0) file.reset();
  return SharedMemory{std::move(bytes), size, std::move(file)};
}

}  // namespace

Result<SharedMemory> SharedMemory::allocate(std::size_t size) {
  if (size == 0) return fail(ErrorCode::invalid_argument, "the size is 0");
  // The kernel does not refuse shared memory that it cannot back. It kills a process.
  const auto installed = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * getpagesize());
  if (size >= installed) {
    return fail(ErrorCode::exhausted, "{} bytes are more than this machine's memory of {}", size,
                installed);
  }
  // Smaller regions would waste too much of their last huge page.
  if (size >= 4 * huge_page_bytes) {
    if (auto memory = allocate_file(size, true)) return memory;
  }
  return allocate_file(size, false);
}

// With these seals and no holes, no access to the mapping can raise SIGBUS.
Result<std::shared_ptr<std::byte>> map_shared_memory(const UniqueFd& file, std::size_t size) {
  struct stat status {};
  const int seals = fcntl(file.get(), F_GET_SEALS);
  if (seals < 0 || (seals & region_seals) != region_seals || fstat(file.get(), &status) != 0 ||
      size == 0 || std::cmp_less(status.st_size, size) || status.st_blocks * 512 < status.st_size) {
    return fail(ErrorCode::invalid_argument,
                "the peer's memory is not sealed with {} bytes in place (seals {:#x}, size {})",
                size, seals, status.st_size);
  }
  return map_aligned(file, static_cast<std::size_t>(status.st_size), false);
}

}  // namespace railio::detail
