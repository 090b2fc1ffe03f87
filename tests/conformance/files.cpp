// File regions: their bytes at any alignment, their errors, and what a slow disk holds up.
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <fstream>

#include "tests/support/bed.h"
#include "tests/support/layouts.h"

namespace railio::test {
namespace {

using Io = detail::DiskRequest::Kind;
using Role = Bed::Role;
using Kinds = std::pair<Kind, Kind>;

/// With `is_own`, one engine has both ends.
Pairing pair_up(Bed& bed, const Pairing::Shape& shape, bool is_own) {
  const IOEngine initiator = bed.engine(Role::initiator, shape.initiator);
  return {bed, shape, initiator, is_own ? initiator : bed.engine(Role::target, shape.target)};
}

TEST_CASE("any offset, size and alignment gives a file the right bytes", "[files]") {
  const auto [near, far] =
      GENERATE(Kinds(Kind::host, Kind::file), Kinds(Kind::file, Kind::host),
               Kinds(Kind::allocated, Kind::file), Kinds(Kind::file, Kind::gpu),
               Kinds(Kind::gpu, Kind::file), Kinds(Kind::file, Kind::cached_file));
  const bool is_own = GENERATE(false, true);
  CAPTURE(near, far, is_own);
  // Its last block is not whole.
  constexpr std::size_t bytes = 200'001;
  Bed bed;
  Pairing p = pair_up(bed, {.bytes = bytes, .kinds = {{near, far}, {near, far}}}, is_own);
  CHECK(has(p.session.explain(), *p.target.options().io_uring ? " I/O through " : "thread pool"));
  CHECK(p.session.backend() == bed.backend());
  std::mt19937_64 random(static_cast<unsigned>(near) * 16 + static_cast<unsigned>(far));
  for (int round = 0; round < 6; ++round) {
    const RandomCall call(random, 2, bytes);
    REQUIRE_OK(finish(call.submit(p.session, round % 2 == 0)));
    for (const Piece& piece : call.pieces())
      p.model(round % 2 == 0, piece.pair, piece.local, piece.remote, piece.size);
    REQUIRE(p.difference() == "same");
  }
  for (const bool read : {false, true}) {
    REQUIRE_OK(finish(read ? p.session.read(0, 0, bytes) : p.session.write(0, 1, bytes - 1)));
    for (const std::size_t pair : {0, 1}) p.model(read, pair, 0, read ? 0 : 1, bytes - !read);
    CHECK(p.difference() == "same");
  }
}

TEST_CASE("transfers, and engines, write different parts of one block at once", "[files]") {
  constexpr std::size_t bytes = 64 << 10;
  Bed bed;
  Pairing p(bed, {.bytes = bytes, .kinds = {{Kind::host, Kind::file}}});
  const IOEngine other = bed.engine(Role::target);
  const Region again = p.remote[0].register_with(other);
  const Session second =
      must(p.initiator.session(p.local_regions, must(p.initiator.attach(again.descriptor()))));
  std::mt19937_64 random(1);
  std::vector<Transfer> writes;
  for (std::size_t at = 0, size = 0; at < bytes; at += size) {
    size = std::min<std::size_t>(bytes - at, 1 + random() % (random() % 8 == 0 ? 9000 : 700));
    writes.push_back(must((writes.size() % 2 == 0 ? p.session : second).write(at, at, size)));
  }
  REQUIRE_OK(wait_all(writes, patience));
  CHECK_SAME(p.remote[0].read(), p.local_model[0]);
}

TEST_CASE("pages that touch in the file are one request, with no copy", "[one-copy]") {
  Bed bed("shm");
  const bool is_own = GENERATE(false, true);
  Pairing p = pair_up(bed, {.kinds = {{Kind::allocated, Kind::file}}}, is_own);
  const std::vector in_memory = {9, 2, 14, 5}, in_file = {6, 4, 7, 5};
  constexpr std::uint64_t page = 64 << 10;
  REQUIRE_OK(finish(p.session.write_pages({in_memory, page}, {in_file, page}, page)));
  for (std::size_t i = 0; i < in_file.size(); ++i)
    p.model(false, 0, in_memory[i] * page, in_file[i] * page, page);
  if (is_own) REQUIRE_OK(finish(p.session.read_pages({in_memory, page}, {in_file, page}, page)));
  CHECK(p.difference() == "same");
  const Stats stats = p.target.stats();
  CHECK((stats.file_requests == (is_own ? 2 : 1) && stats.file_bounced_bytes == 0));
  CHECK(total_of(p.initiator).bytes == p.initiator.stats().rails[0].bytes_on(Path::mapped));
}

TEST_CASE("a file that has shrunk fails that transfer alone, and does not grow again", "[files]") {
  const bool is_local = GENERATE(false, true);
  const bool is_own = GENERATE(false, true);
  const Kind kind = GENERATE(Kind::file, Kind::cached_file);
  CAPTURE(is_local, is_own, kind);
  Bed bed;
  Pairing p = pair_up(
      bed, {.kinds = {is_local ? Kinds(kind, Kind::host) : Kinds(Kind::host, kind)}}, is_own);
  const std::filesystem::path path = (is_local ? p.local : p.remote)[0].path();
  resize_file(path, 10'000);
  for (const bool read : {false, true}) {
    const How how{.notify = ByteView()};
    const Status result =
        finish(read ? p.session.read(0, 0, 12'000, how) : p.session.write(0, 0, 12'000, how));
    CHECK_ERROR(device, "kv.0': it has shrunk from 1048576 bytes", result);
    CHECK(has(describe(result), path.string()) == (is_local || is_own));
    const auto note = std::get<Notification>(await_events(p.target, 1).front());
    CHECK((note.error && (is_own || !has(note.error->message, path.string()))));
  }
  CHECK(file_size(path) == 10'000);
  REQUIRE_OK(finish(p.session.write(0, 0, 10'000)));
  REQUIRE_OK(finish(p.session.read(0, 0, 10'000)));
  CHECK(p.initiator.stats().chunks_retried == 0);
}

TEST_CASE("a disk's errors name their cause, and its short results are made up", "[files]") {
  const bool is_local = GENERATE(false, true);
  Bed bed;
  TestDisk& disk = bed.use_test_disk();
  Pairing p(bed,
            {.bytes = 300'000,
             .kinds = {is_local ? Kinds(Kind::file, Kind::host) : Kinds(Kind::host, Kind::file)}});
  const auto to_file = [&](const How& how = {}) {
    return finish(is_local ? p.session.read(0, 0, 300'000, how)
                           : p.session.write(0, 0, 300'000, how));
  };
  const auto from_file = [&] {
    return finish(is_local ? p.session.write(0, 0, 300'000) : p.session.read(0, 0, 300'000));
  };
  disk.fail_next(Io::write, ENOSPC);
  CHECK_ERROR(exhausted, "kv.0': No space left on device", to_file());
  disk.fail_next(Io::write, EPERM);
  CHECK_ERROR(denied, "cannot write file", to_file());
  disk.fail_next(Io::sync, EIO);
  CHECK_ERROR(device, "cannot sync file", to_file({.durable = true}));
  disk.fail_next(Io::read, EIO);
  CHECK_ERROR(device, "Input/output error", from_file());

  disk.shorten_to(64 << 10);
  const Bytes fresh = random_bytes(300'000, 99);
  const Buffer& memory = (is_local ? p.remote : p.local)[0];
  memory.write(fresh);
  CHECK_OK(to_file({.durable = true}));
  memory.write(Bytes(300'000));
  CHECK_OK(from_file());
  CHECK_SAME(memory.read(), fresh);
  CHECK(p.initiator.stats().chunks_retried == 0);
}

TEST_CASE("durable writes wait for a sync, and share it", "[files]") {
  Bed bed;
  TestDisk& disk = bed.use_test_disk();
  Pairing p(bed, {.kinds = {{Kind::host, Kind::file}}});
  auto held = disk.hold(Io::sync);
  std::vector<Transfer> writes = {must(p.session.write(0, 0, 100, {.durable = true}))};
  REQUIRE(eventually([&] { return p.target.stats().file_syncs == 1; }));
  for (std::uint64_t i = 1; i < 3; ++i)
    writes.push_back(must(p.session.write(i * 100, i * 100, 100, {.durable = true})));
  REQUIRE(eventually([&] { return p.target.stats().file_requests == 3 && disk.waiting() == 1; }));
  CHECK(std::ranges::none_of(writes, &Transfer::done));
  // The failure may have lost any bytes that had been written by then.
  const bool first_fails = GENERATE(false, true);
  if (first_fails) disk.fail_next(Io::sync, EIO);
  held.reset();
  for (const Transfer& write : writes) CHECK(write.wait(patience).has_value() != first_fails);
  CHECK(p.target.stats().file_syncs == 2);
  CHECK_OK(finish(p.session.write(0, 0, 400, {.durable = true})));
  CHECK_ERROR(invalid_argument, "durable needs", p.session.read(0, 0, 8, {.durable = true}));
}

TEST_CASE("a hung disk holds up what it has, and no memory", "[files]") {
  Bed bed;
  TestDisk& disk = bed.use_test_disk();
  const Options options{.fence_timeout = Seconds(0.1)};
  const Pairing p(bed,
                  {.kinds = {{Kind::host, Kind::file}}, .initiator = options, .target = options});
  const Region pool = bed.buffer(64, Kind::host).register_with(p.target);
  const Session in_memory =
      must(p.initiator.session(p.local_regions, must(p.initiator.attach(pool.descriptor()))));
  const Lease lease = must(p.target.lease());
  auto held = disk.hold(Io::write);
  const Transfer write = must(p.session.write(0, 0, 4096, {.lease = lease.token()}));
  REQUIRE(eventually([&] { return disk.waiting() == 1; }));
  for (int i = 0; i < 4; ++i) CHECK_OK(finish(in_memory.read(8192, 0, 64)));

  const bool closes = GENERATE(false, true);
  const Completion taken_back = closes ? p.target_regions[0].close_async() : lease.revoke_async();
  CHECK_ERROR(timeout, "", taken_back.wait(Seconds(0.3)));
  held.reset();
  std::ignore = taken_back.wait(patience);
  CHECK(taken_back.done());
  const Bytes then = p.remote[0].read();
  CHECK_FALSE(write.wait(patience));
  CHECK_SAME(p.remote[0].read(), then);
}

TEST_CASE("a hung disk holds up no other, nor the deadlines there", "[files]") {
  const bool is_own = GENERATE(false, true);
  Bed bed;
  TestDisk& disk = bed.use_test_disk();
  const Pairing p = pair_up(bed, {.kinds = {{Kind::host, Kind::file}}}, is_own);
  const detail::UniqueFd in_memory([] { return memfd_create("other", MFD_CLOEXEC); });
  const Region other = must(p.target.register_file(fmt::format("/proc/self/fd/{}", in_memory.get()),
                                                   {.access = Access::write, .size = 4096}));
  const Session healthy =
      must(p.initiator.session(p.local_regions, must(p.initiator.attach(other.descriptor()))));
  CHECK(disk.queues() == 2);
  auto held = disk.hold(Io::write);
  const Transfer stuck = must(p.session.write(0, 0, 4096));
  REQUIRE(eventually([&] { return disk.waiting() == 1; }));
  for (int i = 0; i < 8; ++i) CHECK_OK(finish(healthy.read(8192, 0, 4096)));
  held.reset();
  CHECK_OK(stuck.wait(patience));
}

TEST_CASE("an aligned transfer is never cut within a block", "[files]") {
  constexpr std::size_t bytes = 8 << 20;
  Bed bed;
  const Pairing p(bed, {.bytes = bytes,
                        .kinds = {{Kind::allocated, Kind::file}},
                        .initiator = {.window_bytes = 1'000'000}});
  REQUIRE_OK(finish(p.session.write(0, 0, bytes)));
  REQUIRE_OK(finish(p.session.read(0, 0, bytes)));
  CHECK(p.target.stats().file_bounced_bytes == 0);
}

TEST_CASE("a stopped transfer is final only when its own engine's disk has let go", "[files]") {
  const bool is_own = GENERATE(false, true);
  Bed bed;
  TestDisk& disk = bed.use_test_disk();
  const Options options{.fence_timeout = Seconds(0.05)};
  const Pairing p =
      pair_up(bed,
              {.kinds = {is_own ? Kinds(Kind::host, Kind::file) : Kinds(Kind::file, Kind::host)},
               .initiator = options},
              is_own);
  auto held = disk.hold(Io::write);
  const Transfer stopped = must(is_own ? p.session.write(0, 0, 4096) : p.session.read(0, 0, 4096));
  REQUIRE(eventually([&] { return disk.waiting() == 1; }));
  stopped.cancel();
  CHECK_ERROR(timeout, "", stopped.wait(Seconds(0.3)));
  held.reset();
  CHECK_ERROR(cancelled, "", stopped.wait(patience));
  CHECK_OK(finish(p.session.write(0, 0, 4096)));
}

TEST_CASE("registering a file never shortens it, and says why it cannot", "[unit]") {
  Bed bed("tcp");
  const IOEngine engine = bed.engine(Role::target);
  std::string name = "/var/tmp/railio-XXXXXX";
  const std::filesystem::path folder = mkdtemp(name.data());
  const std::filesystem::path path = folder / "kv";
  const auto writable = [&](std::optional<std::uint64_t> size) {
    return engine.register_file(path, {.access = Access::write, .size = size});
  };
  CHECK_ERROR(not_found, path.string() + "': No such file",
              engine.register_file(path, {.size = 8}));
  CHECK_ERROR(not_found, "No such file", writable({}));
  CHECK_ERROR(invalid_argument, "neither a regular file", engine.register_file(folder));
  REQUIRE(mkfifo((folder / "pipe").c_str(), 0600) == 0);
  CHECK_ERROR(invalid_argument, "neither a regular file", engine.register_file(folder / "pipe"));
  CHECK_ERROR(exhausted, "its file system has", writable(limits::file_bytes));
  CHECK_ERROR(invalid_argument, "it is empty", writable({}));
  std::ofstream(path) << "kept";
  CHECK((must(writable(2)).size() == 2 && file_size(path) == 4));
  CHECK_ERROR(invalid_argument, "it has 4 bytes", engine.register_file(path, {.size = 5}));
  const Region grown = must(writable(5000));
  CHECK((grown.is_file() && grown.data() == nullptr && file_size(path) == 5000));

  const Region read_only = must(engine.register_file(path));
  const Session onto_itself = must(engine.session(read_only, grown));
  CHECK_ERROR(denied, "registered with access read", onto_itself.read(0, 100, 4));
  CHECK_ERROR(invalid_argument, "overlaps", onto_itself.write(0, 2, 4));
  CHECK_ERROR(invalid_argument, "out of range", onto_itself.write(0, 4998, 4));
  CHECK_ERROR(unsupported, "is a file", onto_itself.fetch_add(0, 1));
  REQUIRE_OK(finish(onto_itself.write(0, 4, 4)));
  std::string start(8, ' ');
  std::ifstream(path).read(start.data(), 8);
  CHECK(start == "keptkept");
  remove_all(folder);
}

TEST_CASE("an engine needs no lease on its own leased regions", "[conformance]") {
  Bed bed;
  const IOEngine engine = bed.engine(Role::target);
  const Buffer from = bed.buffer(100'000), to = bed.buffer(100'000);
  const Session session =
      must(engine.session(from.register_with(engine), to.register_with(engine, {.leased = true})));
  REQUIRE_OK(finish(session.write(0, 0, 100'000)));
  REQUIRE_OK(finish(session.read(0, 0, 100'000)));
  CHECK_SAME(to.read(), from.read());
}

}  // namespace
}  // namespace railio::test
