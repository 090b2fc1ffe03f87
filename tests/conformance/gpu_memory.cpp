// GPU memory moves as host memory does. These run on the stand-in, and on a GPU where there is one.
#include <unistd.h>

#include "engine/base/unique_fd.h"
#include "tests/backends/gpu/application.h"
#include "tests/support/bed.h"
#include "tests/support/layouts.h"

namespace railio::test {
namespace {

TEST_CASE("random layouts move between host and GPU memory in any mix", "[gpu-conformance]") {
  Bed bed;
  Options options;
  SECTION("with the defaults") {}
  SECTION("with small frames and one pinned buffer each way") {
    options.frame_bytes = 20'000;
    options.gpu_staging_bytes = 40'000;
    options.gpu_blocks = 2;
    options.workers = 2;
  }
  Pairing p(bed, {.bytes = 200'000,
                  .kinds = {{Kind::gpu, Kind::gpu},
                            {Kind::gpu, Kind::gpu},
                            {Kind::host, Kind::second_gpu},
                            {Kind::second_gpu, Kind::host},
                            {Kind::host, Kind::host}},
                  .initiator = options,
                  .target = options});
  CHECK(p.session.backend() == bed.backend());
  CHECK((p.local_regions[0].on_gpu() && p.remote_regions[2].on_gpu() &&
         !p.local_regions[2].on_gpu()));
  std::mt19937_64 random(*options.gpu_blocks);
  for (int round = 0; round < 16; ++round) {
    CAPTURE(round);
    const RandomCall call(random, 5, 200'000);
    const bool read = round % 2 == 0;
    REQUIRE_OK(finish(call.submit(p.session, read)));
    for (const Piece& piece : call.pieces())
      p.model(read, piece.pair, piece.local, piece.remote, piece.size);
    REQUIRE(p.difference() == "same");
  }
}

TEST_CASE("a few bytes at any alignment move to and from a GPU", "[gpu-conformance]") {
  Bed bed;
  Pairing p(bed, {.bytes = 32 << 10, .kinds = {{Kind::gpu, Kind::gpu}}});
  std::vector<Transfer> transfers;
  for (std::uint64_t size = 1; size <= 64; ++size) {
    const std::uint64_t at = size * 256 + size % 17;
    transfers.push_back(must(p.session.write(at, at + size % 3, size)));
    p.model(false, 0, at, at + size % 3, size);
    transfers.push_back(must(p.session.read(at + 128, size * 256 + 128, size)));
    p.model(true, 0, at + 128, size * 256 + 128, size);
  }
  REQUIRE_OK(wait_all(transfers, patience));
  CHECK(p.difference() == "same");
}

TEST_CASE("a kernel that has read the old pages sees the new ones", "[gpu-conformance]") {
  Bed bed;
  const std::uint64_t size = GENERATE(48, 3 << 20);
  const Pairing p(bed, {.bytes = size, .kinds = {{Kind::gpu, Kind::gpu}}});
  Application application(bed);
  // Each first read leaves the old bytes in the GPU's caches.
  CHECK_SAME(application.read_by_kernel(p.remote[0]), p.remote_model[0]);
  const auto transfer = p.session.write(0, 0, size, {.notify = ByteView()});
  await_events(p.target, 1);
  CHECK_SAME(application.read_by_kernel(p.remote[0]), p.local_model[0]);
  CHECK_OK(finish(transfer));

  p.remote[0].write(p.remote_model[0]);
  CHECK_SAME(application.read_by_kernel(p.local[0]), p.local_model[0]);
  REQUIRE_OK(finish(p.session.read(0, 0, size)));
  CHECK_SAME(application.read_by_kernel(p.local[0]), p.remote_model[0]);
}

TEST_CASE("a transfer runs while the application captures a graph", "[gpu-conformance]") {
  Bed bed;
  Pairing p(bed, {.kinds = {{Kind::gpu, Kind::gpu}}});
  Application capturing(bed);
  Application other(bed);
  const After earlier = other.work(After::Kind::event);
  capturing.begin_graph_capture();
  CHECK_OK(finish(p.session.write(0, 0, 500'000, {.after = earlier})));
  CHECK_OK(finish(p.session.read(500'000, 500'000, 500'000)));
  CHECK_ERROR(invalid_argument, "capturing a graph",
              p.session.write(0, 0, 8, {.after = capturing.work(After::Kind::stream)}));
  CHECK_OK(capturing.end_graph_capture());
  p.model(false, 0, 0, 0, 500'000);
  p.model(true, 0, 500'000, 500'000, 500'000);
  CHECK(p.difference() == "same");
}

/// Across three parts of virtual memory, and starting inside the first.
Buffer in_virtual_memory(const Bed& bed, Application& application, std::uint64_t seed) {
  constexpr std::size_t part = Application::part_bytes;
  return {application.allocate_virtual(4), 2 * part - 4096 - 48, part + 10'000, seed, bed.gpu(), 0};
}

TEST_CASE("virtual memory moves, as PyTorch's expandable segments are", "[gpu-conformance]") {
  Bed bed;
  Application application(bed);
  const Buffer local = in_virtual_memory(bed, application, 1);
  const Buffer remote = in_virtual_memory(bed, application, 2);
  const IOEngine initiator = bed.engine(Bed::Role::initiator);
  const IOEngine target = bed.engine(Bed::Role::target);
  const Region owned = remote.register_with(target);
  const Session session = must(initiator.session(local.register_with(initiator),
                                                 must(initiator.attach(owned.descriptor()))));
  const Bytes original = local.read();
  REQUIRE_OK(finish(session.write(0, 0, local.size())));
  CHECK_SAME(remote.read(), original);
  local.write(Bytes(local.size()));
  REQUIRE_OK(finish(session.read(0, 0, local.size())));
  CHECK_SAME(local.read(), original);
  INFO(session.explain());
  CHECK(initiator.stats().fallbacks == 0);
}

TEST_CASE("dma-bufs hold all of a range, in either kind of allocation", "[gpu-dmabuf]") {
  Bed bed;
  Application application(bed);
  const Buffer buffer = GENERATE(true, false) ? in_virtual_memory(bed, application, 1)
                                              : bed.buffer(3 << 20, Kind::gpu);
  for (std::size_t at = 0; at < buffer.size();) {
    const std::byte* const start = static_cast<std::byte*>(buffer.data()) + at;
    const DmaBuf part = must(bed.gpu()->export_dmabuf(0, start, buffer.size() - at));
    const detail::UniqueFd fd([&] { return part.fd; });
    REQUIRE((part.size > 0 && part.size <= buffer.size() - at));
    // A NIC takes no other.
    CHECK(part.offset % 4096 == reinterpret_cast<std::uintptr_t>(start) % 4096);
    CHECK(lseek(fd.get(), 0, SEEK_END) >= static_cast<off_t>(part.offset + part.size));
    at += part.size;
  }
}

TEST_CASE("a GPU region can be closed under a transfer", "[gpu-conformance]") {
  Bed bed;
  const Options patient{.fence_timeout = patience};
  const Pairing p(bed, {.bytes = 8 << 20,
                        .kinds = {{Kind::gpu, Kind::gpu}},
                        .initiator = patient,
                        .target = patient});
  const Transfer transfer = must(p.session.write(0, 0, 8 << 20));
  REQUIRE(eventually([&] { return p.initiator.stats().rails.front().chunks > 0; }));
  p.target_regions[0].close();
  const Bytes canary(8 << 20, std::byte{0x5a});
  p.remote[0].write(canary);
  const std::string outcome = describe(transfer.wait(patience));
  CHECK((outcome == "ok" || outcome.starts_with("closed")));
  CHECK_SAME(p.remote[0].read(), canary);
}

TEST_CASE("a range that leaves its GPU allocation is refused", "[gpu-conformance]") {
  Bed bed;
  const IOEngine engine = bed.engine(Bed::Role::target);
  const Buffer buffer = bed.buffer(4096, Kind::gpu);
  CHECK_ERROR(invalid_argument, "outside it",
              engine.register_address(buffer.data(), std::size_t{1} << 40U));
}

TEST_CASE("a transfer runs after the default stream's work", "[gpu-conformance]") {
  Bed bed;
  const Pairing p(bed, {.bytes = 4096, .kinds = {{GENERATE(Kind::gpu, Kind::host), Kind::gpu}}});
  CHECK_ERROR(invalid_argument, "null", p.session.write(0, 0, 8, {.after = After::event(nullptr)}));
  REQUIRE_OK(finish(p.session.write(0, 0, 4096, {.after = After::stream(nullptr, 0)})));
  CHECK_SAME(p.remote[0].read(), p.local_model[0]);
}

TEST_CASE("after= holds one transfer, and no other, until its GPU work ends", "[gpu-conformance]") {
  Bed bed;
  Pairing p(bed, {.bytes = 4096, .kinds = {{Kind::gpu, Kind::gpu}}});
  const After::Kind kind = GENERATE(After::Kind::event, After::Kind::stream);
  Application busy(bed);
  Application idle(bed);
  const auto release = busy.block();
  const Transfer held =
      must(p.session.write(0, 0, 1000, {.notify = ByteView(), .after = busy.work(kind)}));
  const Transfer doomed =
      must(p.session.write(3000, 3000, 8, {.deadline = Seconds(0.01), .after = busy.work(kind)}));
  // What joins the stream after the call is not waited for.
  busy.block();

  REQUIRE_OK(finish(p.session.write(2000, 2000, 8, {.after = idle.work(kind)})));
  p.model(false, 0, 2000, 2000, 8);
  CHECK_ERROR(deadline, "GPU event has not fired", doomed.wait(patience));
  CHECK((!held.done() && p.target.poll().empty()));
  CHECK(p.difference() == "same");

  const Bytes computed = random_bytes(1000, 99);
  p.local[0].write(computed);
  release();
  REQUIRE_OK(held.wait(patience));
  CHECK_SAME(ByteView(p.remote[0].read()).first(1000), computed);
  CHECK(StandInGpu::current_device() == -1);
}

TEST_CASE("GPU memory takes no atomics", "[gpu-conformance]") {
  Bed bed;
  Pairing p(bed, {.bytes = 4096, .kinds = {{Kind::host, Kind::gpu}}});
  CHECK_ERROR(unsupported, "GPU memory", p.session.fetch_add(0, 1));
}

}  // namespace
}  // namespace railio::test
