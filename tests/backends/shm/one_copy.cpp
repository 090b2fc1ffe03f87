// The mapped path for host memory. The conformance suite runs on it too.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "engine/base/shared_memory.h"
#include "tests/process/other_process.h"

namespace railio::test {
namespace {

using detail::SharedMemory;
using detail::UniqueFd;

std::uint64_t mapped_bytes(const IOEngine& engine) {
  return engine.stats().rails.at(0).bytes_on(Path::mapped);
}

TEST_CASE("a transfer takes one copy exactly where its source is allocated", "[one-copy]") {
  constexpr std::uint64_t bytes = 6 << 20;
  Bed bed("shm");
  if (GENERATE(false, true)) bed.share_process();
  const Options options{.workers = 2, .copy_threads = GENERATE(0U, 3U)};
  Pairing p(bed, {.bytes = bytes,
                  .kinds = {{Kind::allocated, Kind::host},
                            {Kind::host, Kind::host},
                            {Kind::allocated, Kind::allocated},
                            {Kind::host, Kind::allocated},
                            {Kind::host, Kind::allocated}},
                  .initiator = options,
                  .target = options});
  CHECK(p.session.path() == Path::mapped);
  REQUIRE_OK(finish(p.session.write(1, 0, bytes / 2)));
  CHECK(mapped_bytes(p.initiator) == 2 * (bytes / 2));
  REQUIRE_OK(finish(p.session.read(bytes / 2, bytes / 2 - 1, bytes / 2)));
  CHECK(mapped_bytes(p.initiator) == 5 * (bytes / 2));
  REQUIRE_OK(finish(p.session.write(0, 0, 64)));
  CHECK(mapped_bytes(p.initiator) == 5 * (bytes / 2));
  for (std::size_t pair = 0; pair < p.local.size(); ++pair) {
    p.model(false, pair, 1, 0, bytes / 2);
    p.model(true, pair, bytes / 2, bytes / 2 - 1, bytes / 2);
    p.model(false, pair, 0, 0, 64);
  }
  CHECK(p.difference() == "same");
  CHECK(p.initiator.stats().fallbacks == 0);
}

TEST_CASE("any host memory of one engine takes one copy, and a lost page is an error",
          "[one-copy]") {
  constexpr std::size_t bytes = 1 << 20;
  Bed bed("shm");
  const IOEngine engine = bed.engine(Bed::Role::initiator, {.workers = GENERATE(0U, 1U)});
  const UniqueFd file([] { return memfd_create("file", MFD_CLOEXEC); });
  REQUIRE(ftruncate(file.get(), bytes) == 0);
  const std::shared_ptr<void> in_file(
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0),
      [](void* own) { munmap(own, bytes); });
  const Buffer ours = bed.buffer(bytes, Kind::host);
  const Buffer other(in_file, 0, bytes, 99, nullptr, 0);
  const Session session =
      must(engine.session(ours.register_with(engine), other.register_with(engine)));
  REQUIRE_OK(finish(session.write(0, 0, bytes)));
  CHECK_SAME(other.read(), ours.read());
  CHECK(mapped_bytes(engine) == bytes);
  REQUIRE(ftruncate(file.get(), bytes / 2) == 0);
  CHECK_ERROR(device, "is missing", finish(session.write(0, 0, bytes)));
  CHECK_ERROR(device, "is missing", finish(session.read(0, 0, bytes)));
}

// One worker moves both ends of the ring, so TSan sees all that orders the copy threads' bytes.
TEST_CASE("the copy threads have left a transfer's memory when it is final", "[copy-threads]") {
  constexpr std::size_t bytes = 8 << 20;
  Bed bed("shm");
  const IOEngine engine = bed.engine(Bed::Role::initiator, {.workers = 1, .copy_threads = 3});
  for (int round = 0; round < 4; ++round) {
    const Buffer from = bed.buffer(bytes, Kind::host);
    const Buffer to = bed.buffer(bytes, Kind::host);
    const Session session =
        must(engine.session(from.register_with(engine), to.register_with(engine)));
    REQUIRE_OK(finish(round % 2 == 0 ? session.write(0, 0, bytes) : session.read(0, 0, bytes)));
    CHECK_SAME(to.read(), from.read());
  }
  CHECK(mapped_bytes(engine) == 4 * bytes);
}

TEST_CASE("allocated memory is zeros, and outlasts its region and its engine", "[one-copy]") {
  Bed bed("shm");
  const std::size_t size = GENERATE(1, 5000, (9 << 20) + 1);
  const std::size_t descriptors = open_descriptors();
  std::shared_ptr<std::byte> buffer;
  {
    const IOEngine engine = bed.engine(Bed::Role::target);
    const Region region = must(engine.allocate(size, {.name = "pool"}));
    buffer = region.buffer();
    CHECK((region.size() == size && region.data() == buffer.get()));
    CHECK_ERROR(invalid_argument, "the name is taken", engine.allocate(1, {.name = "pool"}));
    CHECK_ERROR(invalid_argument, "the size is 0", engine.allocate(0));
    CHECK_ERROR(exhausted, "this machine's memory", engine.allocate(SIZE_MAX));
    CHECK(bed.buffer(8, Kind::host).register_with(engine).buffer() == nullptr);
  }
  CHECK_SAME(ByteView(buffer.get(), size), Bytes(size));
  CHECK(open_descriptors() == descriptors);
}

TEST_CASE("a session does not keep the memory of a region that has closed", "[one-copy]") {
  Bed bed("shm");
  const IOEngine engine = bed.engine(Bed::Role::target);
  std::optional region = must(engine.allocate(4096));
  const Session session = must(engine.session(*region, must(engine.allocate(4096))));
  const std::weak_ptr memory = region->buffer();
  region->close();
  CHECK(!memory.expired());
  region.reset();
  CHECK(memory.expired());
}

TEST_CASE("a forked child has its parent's allocation, and not a peer's", "[one-copy]") {
  const SharedMemory memory = must(SharedMemory::allocate(4096));
  const auto mapped = must(map_shared_memory(*memory.file, 4096));
  const auto is_there = [](std::byte* page) { return msync(page, 4096, MS_ASYNC) == 0; };
  const pid_t child = fork_for_a_while();
  if (child == 0) _exit(is_there(memory.bytes.get()) && !is_there(mapped.get()) ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
}

TEST_CASE("whoever has an allocation's file can read it, and do nothing else", "[one-copy]") {
  const SharedMemory memory = must(SharedMemory::allocate(8192));
  memory.bytes.get()[8191] = std::byte{7};
  const auto mapped = must(map_shared_memory(*memory.file, 8192));
  CHECK(mapped.get()[8191] == std::byte{7});
  CHECK(mprotect(mapped.get(), 8192, PROT_READ | PROT_WRITE) != 0);
  const int fd = memory.file->get();
  CHECK(mmap(nullptr, 8192, PROT_WRITE, MAP_SHARED, fd, 0) == MAP_FAILED);
  CHECK(pwrite(fd, "x", 1, 0) < 0);
  CHECK((ftruncate(fd, 0) != 0 && ftruncate(fd, 1 << 20) != 0));
  CHECK(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 4096) != 0);
  CHECK_ERROR(invalid_argument, "not sealed", map_shared_memory(*memory.file, 8193));
}

TEST_CASE("a file that could lose pages, or lacks some, is not mapped", "[one-copy]") {
  const UniqueFd file([] { return memfd_create("file", MFD_CLOEXEC | MFD_ALLOW_SEALING); });
  const bool is_sealed = GENERATE(false, true);
  REQUIRE((is_sealed ? ftruncate(file.get(), 8192) : fallocate(file.get(), 0, 0, 8192)) == 0);
  const int seals =
      F_SEAL_GROW | F_SEAL_FUTURE_WRITE | F_SEAL_SEAL | (is_sealed ? F_SEAL_SHRINK : 0);
  REQUIRE(fcntl(file.get(), F_ADD_SEALS, seals) == 0);
  CHECK_ERROR(invalid_argument, "not sealed", map_shared_memory(file, 8192));
}

TEST_CASE("a user that does not exist is refused", "[one-copy]") {
  Bed bed("shm");
  CHECK_OK(bed.try_engine(Bed::Role::target, {.shm_users = {"root", "54321"}}));
  CHECK_ERROR(invalid_argument, "there is no user '12x'",
              bed.try_engine(Bed::Role::target, {.shm_users = {"12x"}}));
}

}  // namespace
}  // namespace railio::test
