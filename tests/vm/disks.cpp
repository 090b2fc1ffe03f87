// Full and failing disks, and what a power cut would leave. A loop device's backing file shows what
// has reached the device.
#include <fstream>

#include "tests/vm/guest.h"

namespace railio::test {
namespace {

constexpr std::size_t mebibyte = 1 << 20;

/// A session from a buffer to a peer's file.
struct ToFile {
  ToFile(const char* path, const FileOptions& options)
      : file(must(target.register_file(path, options))),
        session(must(initiator.session(memory.register_with(initiator),
                                       must(initiator.attach(file.descriptor()))))) {}

  Bed bed{"rdma"};
  Buffer memory = bed.buffer(4 * mebibyte);
  IOEngine initiator = bed.engine(Bed::Role::initiator);
  IOEngine target = bed.engine(Bed::Role::target);
  Region file;
  Session session;
};

Bytes start_of(const char* path, std::size_t bytes) {
  Bytes found(bytes);
  std::ifstream(path).read(reinterpret_cast<char*>(found.data()), std::ssize(found));
  return found;
}

TEST_CASE("a full file system fails a write alone, and keeps durable ones", "[vm]") {
  const Change disk(
      "truncate -s 8M /dev/shm/disk; mkfs.ext4 -q -b 4096 -m 0 /dev/shm/disk; mkdir -p /mnt/a "
      "/mnt/b;"
      "mount -o loop /dev/shm/disk /mnt/a; truncate -s 64M /mnt/a/sparse",
      "umount /mnt/a; rm /dev/shm/disk");
  {
    const ToFile to("/mnt/a/new", {.access = Access::write, .size = 100'000});
    CHECK(has(to.session.explain(), "direct I/O through io_uring"));
    REQUIRE_OK(finish(to.session.write(0, 0, 100'000, {.durable = true})));
    const Change power_cut("cp /dev/shm/disk /dev/shm/copy; mount -o loop /dev/shm/copy /mnt/b",
                           "umount /mnt/b; rm /dev/shm/copy");
    CHECK_SAME(start_of("/mnt/b/new", 100'000), ByteView(to.memory.read()).first(100'000));
    CHECK_ERROR(
        exhausted, "its file system has",
        to.target.register_file("/mnt/a/large", {.access = Access::write, .size = 9 * mebibyte}));
  }
  const ToFile to("/mnt/a/sparse", {.name = "kv", .access = Access::write});
  REQUIRE_OK(finish(to.session.write(0, 0, 8192)));
  CHECK_ERROR(exhausted, "cannot write file 'kv': No space left on device",
              finish(to.session.write(0, mebibyte, 4 * mebibyte)));
  CHECK_OK(finish(to.session.read(0, 0, 8192)));
}

TEST_CASE("a block device has durable bytes at once, and its failures are errors", "[vm]") {
  // Half of the device has no storage behind it.
  const Change disk(
      "mkdir -p /mnt/a; mount -t tmpfs -o size=2M none /mnt/a; truncate -s 4M /mnt/a/disk;"
      "losetup /dev/loop7 /mnt/a/disk",
      "losetup -d /dev/loop7; umount -l /mnt/a");
  const bool is_direct = GENERATE(true, false);
  const ToFile to("/dev/loop7", {.name = "nvme", .access = Access::write, .direct = is_direct});
  CHECK(to.file.size() == 4 * mebibyte);
  REQUIRE_OK(finish(to.session.write(0, 0, 100'001, {.durable = true})));
  CHECK_SAME(start_of("/mnt/a/disk", 100'001), ByteView(to.memory.read()).first(100'001));

  const Status beyond = finish(to.session.write(0, 0, 4 * mebibyte, {.durable = true}));
  CHECK((has(describe(beyond), "file 'nvme': ") && !has(describe(beyond), "loop7")));
  CHECK_OK(finish(to.session.read(0, 0, 4096)));
}

}  // namespace
}  // namespace railio::test
