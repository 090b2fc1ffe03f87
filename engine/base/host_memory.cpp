#include "engine/base/host_memory.h"

#include <linux/futex.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <optional>

#include "engine/base/errors.h"
#include "engine/base/shared_memory.h"
#include "engine/base/unique_fd.h"

namespace railio::detail {
namespace {

struct MapsEntry {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;
  bool readable = false;
  bool writable = false;
  /// Valid until the next query.
  std::string_view path;
};

/// struct procmap_query of Linux 6.11, which older headers lack.
struct MapsQuery {
  static constexpr std::uint64_t readable = 1;
  static constexpr std::uint64_t writable = 2;

  std::uint64_t size = sizeof(MapsQuery);
  std::uint64_t query_flags = 0;
  std::uint64_t address = 0;
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
  std::uint64_t flags = 0;
  std::array<std::uint64_t, 4> unused{};
  std::uint32_t name_bytes = 0;
  std::uint32_t build_id_bytes = 0;
  char* name = nullptr;
  char* build_id = nullptr;
};
static_assert(sizeof(MapsQuery) == 104);

/// The process's mappings.
class Mappings {
 public:
  ~Mappings() { std::free(line_); }

  bool available() const { return file_ != nullptr; }

  /// Addresses are asked for in rising order.
  std::optional<MapsEntry> at(std::uintptr_t address) {
    MapsQuery query{.address = address, .name_bytes = PATH_MAX, .name = name_.data()};
    if (ioctl(fileno(file_.get()), _IOWR('f', 17, MapsQuery), &query) == 0) {
      return MapsEntry{query.begin, query.end, (query.flags & MapsQuery::readable) != 0,
                       (query.flags & MapsQuery::writable) != 0,
                       query.name_bytes > 0 ? name_.data() : ""};
    }
    if (errno == ENOENT) return std::nullopt;
    // An older kernel can only list them from the start.
    std::optional<MapsEntry> mapping;
    do {
      mapping = next();
    } while (mapping && mapping->end <= address);
    return mapping && mapping->begin <= address ? mapping : std::nullopt;
  }

 private:
  /// A line reads "begin-end rwxp offset device inode path".
  std::optional<MapsEntry> next() {
    const ssize_t length = getline(&line_, &capacity_, file_.get());
    if (length <= 0) return std::nullopt;
    const char* const end = line_ + length;
    MapsEntry mapping;
    const char* at = std::from_chars(line_, end, mapping.begin, 16).ptr;
    if (at != end) at = std::from_chars(at + 1, end, mapping.end, 16).ptr;
    if (end - at < 3) return std::nullopt;
    mapping.readable = at[1] == 'r';
    mapping.writable = at[2] == 'w';
    mapping.path = {std::find_if(at, end, [](char c) { return c == '/' || c == '['; }), end};
    return mapping;
  }

  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{std::fopen("/proc/self/maps", "re"),
                                                              std::fclose};
  char* line_ = nullptr;
  std::size_t capacity_ = 0;
  std::array<char, PATH_MAX> name_{};
};

/// Devices, our own sealed files, and shared memory that has no descriptor keep their size.
bool can_shrink(std::string_view path) {
  if (path.starts_with("/dev/"))
    return path.starts_with("/dev/shm/") || path.starts_with("/dev/hugepages");
  if (path.starts_with("/memfd:")) return !path.substr(7).starts_with(SharedMemory::file_name);
  return path.starts_with('/') && !path.starts_with("/SYSV") && !path.starts_with("/anon_hugepage");
}

}  // namespace

Result<HostMemory> inspect_host_memory(const void* address, std::size_t size) {
  Mappings mappings;
  // Without /proc, the caller has to be trusted.
  if (!mappings.available()) return HostMemory();
  const auto begin = reinterpret_cast<std::uintptr_t>(address);
  std::uintptr_t checked = begin;
  HostMemory memory;
  while (checked < begin + size) {
    const std::optional<MapsEntry> mapping = mappings.at(checked);
    if (!mapping || !mapping->readable) {
      return fail(ErrorCode::invalid_argument,
                  "byte {} of the {} at {} is neither readable host memory nor memory of a GPU "
                  "runtime that this process has loaded",
                  checked - begin, size, address);
    }
    memory.writable &= mapping->writable;
    memory.from_gpu_driver |= mapping->path.starts_with("/dev/dri/");
    memory.from_file |= can_shrink(mapping->path);
    checked = mapping->end;
  }
  return memory;
}

void populate_pages(std::byte* address, std::size_t size, bool for_writing) {
  const auto page = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
  const auto page_of = [page](std::byte* at) {
    return at - reinterpret_cast<std::uintptr_t>(at) % page;
  };
  unsigned char is_present = 0;
  if (mincore(page_of(address + size / 2), 1, &is_present) == 0 && (is_present & 1U) != 0) return;
  // MADV_POPULATE_READ and MADV_POPULATE_WRITE of Linux 5.14, which older headers lack.
  madvise(page_of(address), static_cast<std::size_t>(address + size - page_of(address)),
          for_writing ? 23 : 22);
}

std::size_t page_bytes_at(const void* address) {
  const auto wanted = reinterpret_cast<std::uintptr_t>(address);
  // Reading smaps walks the page tables, so it is left to mappings that may be of hugetlbfs.
  Mappings mappings;
  const std::optional<MapsEntry> mapping =
      mappings.available() ? mappings.at(wanted) : std::nullopt;
  if (!mapping) return 0;
  if (!mapping->path.starts_with('/') || mapping->path.starts_with("/dev/nvidia") ||
      mapping->path.starts_with("/dev/dri/"))
    return static_cast<std::size_t>(getpagesize());
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen("/proc/self/smaps", "re"),
                                                             std::fclose);
  std::array<char, PATH_MAX + 256> line{};
  bool is_inside = false;
  while (file && std::fgets(line.data(), line.size(), file.get()) != nullptr) {
    char* rest = nullptr;
    const std::uintptr_t begin = std::strtoull(line.data(), &rest, 16);
    if (*rest == '-') is_inside = begin <= wanted && wanted < std::strtoull(rest + 1, nullptr, 16);
    constexpr std::string_view key = "KernelPageSize:";
    if (is_inside && std::string_view(line.data()).starts_with(key))
      return std::strtoull(&line[key.size()], nullptr, 10) << 10U;
  }
  return 0;
}

Result<std::shared_ptr<std::byte>> allocate_pages(std::size_t size) {
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return fail(ErrorCode::exhausted, "cannot allocate {} bytes", size);
  return std::shared_ptr<std::byte>(static_cast<std::byte*>(start),
                                    [size](std::byte* own) { munmap(own, size); });
}

namespace {

Status check_count(long moved, std::size_t wanted) {
  return moved == static_cast<long>(wanted) ? Status() : missing_page();
}

/// glibc has gettid() only from 2.30.
pid_t this_thread() { return static_cast<pid_t>(syscall(SYS_gettid)); }

/// Takes the result of a process_vm call. A sandbox may forbid those, and the bytes then go through
/// a file in memory.
Status finish_copy(long moved, std::span<const iovec> from, std::span<const iovec> to) {
  const bool is_forbidden = moved < 0 && errno != EFAULT;
  std::size_t bytes = 0;
  for (const iovec& each : to) bytes += each.iov_len;
  if (!is_forbidden) return check_count(moved, bytes);
  const UniqueFd file([] { return memfd_create("railio-copy", MFD_CLOEXEC); });
  moved = file ? pwritev(file.get(), from.data(), static_cast<int>(from.size()), 0) : -1;
  if (moved < 0 && errno != EFAULT)
    return fail(ErrorCode::exhausted, "cannot copy a mapped file: {}", errno_text(errno));
  RAILIO_TRY(check_count(moved, bytes));
  return check_count(preadv(file.get(), to.data(), static_cast<int>(to.size()), 0), bytes);
}

}  // namespace

Status missing_page() {
  return fail(ErrorCode::device,
              "a page of a mapped file is missing; the file has shrunk, or its disk is full or has "
              "failed");
}

Status checked_copy(std::span<const iovec> from, std::span<const iovec> to) {
  return finish_copy(
      process_vm_readv(this_thread(), to.data(), to.size(), from.data(), from.size(), 0), from, to);
}

// The kernel pins the pages of the remote side one vector at a time, so that is the buffer's.
Status checked_gather(std::span<const iovec> pages, std::span<std::byte> to) {
  const iovec buffer{to.data(), to.size()};
  return finish_copy(process_vm_writev(this_thread(), pages.data(), pages.size(), &buffer, 1, 0),
                     pages, {&buffer, 1});
}

Status checked_scatter(std::span<const std::byte> from, std::span<const iovec> pages) {
  const iovec buffer{const_cast<std::byte*>(from.data()), from.size()};
  return checked_copy({&buffer, 1}, pages);
}

// The kernel adds 0 atomically, which faults the page in for writing, and wakes nobody.
Status check_present(std::byte* word) {
  int unused = 0;
  const long woken = syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, 0, word,
                             FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0));
  return check_count(std::min(woken, 0L), 0);
}

}  // namespace railio::detail
