// Regions that are mapped files, on every bed.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <future>

#include "engine/base/host_memory.h"
#include "engine/base/unique_fd.h"
#include "tests/support/bed.h"

namespace railio::test {
namespace {

constexpr std::size_t file_bytes = 1 << 20;
constexpr std::size_t file_half = file_bytes / 2;

struct MappedFile {
  MappedFile() : buffer(map(), 0, file_bytes, 9, nullptr, 0) {}

  std::shared_ptr<void> map() const {
    resize(file_bytes);
    void* pages = mmap(nullptr, file_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd.get(), 0);
    REQUIRE(pages != MAP_FAILED);
    return {pages, [](void* own) { munmap(own, file_bytes); }};
  }
  void resize(off_t bytes) const { REQUIRE(ftruncate(fd.get(), bytes) == 0); }
  ByteView first(std::size_t bytes) const {
    return {static_cast<std::byte*>(buffer.data()), bytes};
  }

  detail::UniqueFd fd{[] { return memfd_create("cache", MFD_CLOEXEC); }};
  Buffer buffer;
};

TEST_CASE("a mapped file that has shrunk fails the transfers that reach past its end",
          "[conformance]") {
  Bed bed;
  const bool is_local = GENERATE(false, true);
  const auto call = GENERATE(&Session::write_pages, &Session::read_pages);
  const std::uint64_t size = GENERATE(64, 16384);
  const MappedFile file;
  const Pairing p(bed, {.kinds = {{Kind::host, Kind::host}}});
  const Region region = file.buffer.register_with(is_local ? p.initiator : p.target);
  const Session session =
      must(is_local ? p.initiator.session(region, p.remote_regions[0])
                    : p.initiator.session(p.local_regions[0],
                                          must(p.initiator.attach(region.descriptor()))));
  // A NIC keeps the pages that it has pinned. Its stand-ins here cannot.
  const bool copies = session.path() != Path::direct;
  const auto move = [&](std::uint64_t first, std::uint64_t bytes) {
    std::vector<std::uint64_t> pages(bytes / size);
    for (std::size_t i = 0; i < pages.size(); ++i) pages[i] = pages.size() - 1 - i;
    const Pages side{pages, size, first};
    return finish((session.*call)(side, side, size, 1, {}, {.notify = ByteView()}));
  };
  if (copies) {
    file.resize(file_half);
    CHECK_ERROR(device, "the file has shrunk", move(file_half / 2, file_half));
    CHECK(std::get<Notification>(await_events(p.target, 1).at(0)).error);
  }
  REQUIRE_OK(move(0, file_half));
  CHECK_SAME(file.first(file_half),
             ByteView((is_local ? p.remote : p.local)[0].read()).first(file_half));
  CHECK(p.initiator.stats().failovers == 0);
}

/// Has the calling thread's calls of process_vm_readv and process_vm_writev fail, as a sandbox may.
bool forbid_process_vm_calls() {
  std::array<sock_filter, 5> filter{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                     BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_process_vm_readv, 2, 0),
                                     BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_process_vm_writev, 1, 0),
                                     BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
                                     BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM)}};
  const sock_fprog program{filter.size(), filter.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

TEST_CASE("a missing page is an error in a sandbox too", "[unit]") {
  const MappedFile file;
  file.resize(file_half);
  const bool is_missing = GENERATE(false, true);
  const bool gathers = GENERATE(false, true);
  const iovec pages{file.buffer.data(), is_missing ? file_bytes : file_half};
  Bytes buffer = random_bytes(pages.iov_len, 1);
  const Status copied = std::async(std::launch::async, [&]() -> Status {
                          if (!forbid_process_vm_calls())
                            return tl::unexpected(Error{ErrorCode::unsupported, "no seccomp"});
                          return gathers ? detail::checked_gather({&pages, 1}, buffer)
                                         : detail::checked_scatter(buffer, {&pages, 1});
                        }).get();
  if (is_missing) {
    CHECK_ERROR(device, "the file has shrunk", copied);
  } else {
    REQUIRE_OK(copied);
    CHECK_SAME(file.first(file_half), buffer);
  }
}

TEST_CASE("an atomic past the end of a mapped file is an error", "[conformance]") {
  Bed bed;
  const MappedFile file;
  const Pairing p(bed);
  const Region region = file.buffer.register_with(p.target);
  const Session session =
      must(p.initiator.session(p.local_regions[0], must(p.initiator.attach(region.descriptor()))));
  file.resize(file_half);
  CHECK_ERROR(device, "the file has shrunk", must(session.fetch_add(file_half, 1)).wait(patience));
  CHECK_OK(must(session.fetch_add(0, 1)).wait(patience));
}

}  // namespace
}  // namespace railio::test
