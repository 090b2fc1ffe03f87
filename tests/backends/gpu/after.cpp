// Which GPU work `after` waits for, and what the wait leaves alone, on the stand-in GPU.
#include <thread>

#include "backends/gpu/hip_abi.h"
#include "tests/backends/gpu/application.h"

namespace railio::test {
namespace {

void* stream_handle(std::uintptr_t number) { return reinterpret_cast<void*>(number); }

/// Whether the transfer waits for the release, and then succeeds.
bool waits_for(const std::function<void()>& release, const Result<Transfer>& transfer) {
  const bool waited = describe(must(transfer).wait(Seconds(0.05))).starts_with("timeout");
  release();
  return waited && finish(transfer).has_value();
}

TEST_CASE("a default stream is that of the session's GPU, on a thread that chose none", "[gpu]") {
  Bed bed("tcp", StandInGpu::Traits{.vendor = GENERATE("hip", "cuda")});
  const Pairing p(bed, {.bytes = 4096, .kinds = {{Kind::second_gpu, Kind::host}}});
  const After after = After::stream(stream_handle(GENERATE(0, 1, 2)));
  const auto release = StandInGpu::block(StandInGpu::default_stream(1));
  CHECK(waits_for(release, p.session.write(0, 0, 64, {.after = after})));
  CHECK((StandInGpu::counts().devices_used & 1U) == 0);
}

TEST_CASE("a default stream is that of each GPU of the session, unless one is named", "[gpu]") {
  Bed bed("tcp", StandInGpu::Traits{.vendor = GENERATE("hip", "cuda")});
  const Pairing p(
      bed, {.bytes = 4096, .kinds = {{Kind::gpu, Kind::host}, {Kind::second_gpu, Kind::host}}});
  const int busy = GENERATE(0, 1);
  const auto write = [&](std::optional<int> device) {
    return p.session.write(0, 0, 64, {.after = After::stream(nullptr, device)});
  };
  const auto release = StandInGpu::block(StandInGpu::default_stream(busy));
  CHECK_OK(finish(write(1 - busy)));
  CHECK(waits_for(release, write(GENERATE_COPY(std::optional<int>(), std::optional(busy)))));
  CHECK_ERROR(invalid_argument, "there is no GPU 2", write(2));
}

TEST_CASE("HIP's GPU 0 counts as the thread's once it has had work", "[gpu]") {
  Bed bed("tcp", StandInGpu::Traits{.vendor = "hip"});
  const Kind kind = GENERATE(Kind::second_gpu, Kind::host);
  const Pairing p(bed, {.bytes = 4096, .kinds = {{kind, Kind::host}}});
  const auto write = [&] { return p.session.write(0, 0, 64, {.after = After::stream(nullptr)}); };
  const auto release = StandInGpu::block(StandInGpu::default_stream(0));
  CHECK(waits_for(release, write()));
  StandInGpu::block(StandInGpu::default_stream(1))();
  if (kind == Kind::host) CHECK_ERROR(invalid_argument, "which GPU", write());
}

TEST_CASE("a lease waits on the engine's GPU, and never guesses one", "[gpu]") {
  Bed bed("tcp", StandInGpu::Traits{.vendor = GENERATE("hip", "cuda")});
  const Pairing p(bed, {.bytes = 4096, .kinds = {{Kind::host, Kind::second_gpu}}});
  const auto release = StandInGpu::block(StandInGpu::default_stream(1));
  const Lease lease = must(p.target.lease({.after = After::stream(nullptr)}));
  CHECK(waits_for(release, p.session.write(0, 0, 64, {.lease = lease.token()})));
  CHECK_ERROR(invalid_argument, "which GPU", p.initiator.lease({.after = After::stream(nullptr)}));
  CHECK_OK(p.initiator.lease({.after = After::stream(nullptr, 1)}));
  CHECK((StandInGpu::counts().devices_used & 1U) == 0);
}

TEST_CASE("an event that has fired takes no stream to wait on", "[gpu]") {
  Bed bed("tcp", StandInGpu::Traits{.vendor = GENERATE("hip", "cuda")});
  const Pairing p(bed, {.bytes = 4096, .kinds = {{Kind::gpu, Kind::host}}});
  const After after = After::event(StandInGpu::record_event(StandInGpu::make_stream()));
  CHECK_OK(finish(p.session.write(0, 0, 64, {.after = after})));
  CHECK(StandInGpu::counts().event_waits == 0);
}

TEST_CASE("a capture that starts on an awaited stream survives ROCm 7.0", "[gpu]") {
  Bed bed("tcp", StandInGpu::Traits{.vendor = "hip", .hip_version = gpu::hip::version(7, 0)});
  const Pairing p(bed, {.bytes = 4096, .kinds = {{Kind::gpu, Kind::host}}});
  Application application(bed);
  const auto release = application.block();
  const After after = application.work(GENERATE(After::Kind::stream, After::Kind::event));
  const auto transfer = p.session.write(0, 0, 64, {.after = after});
  application.begin_graph_capture();
  StandInGpu::refuse_queries(5);
  CHECK(waits_for(release, transfer));
  CHECK_OK(application.end_graph_capture());
}

}  // namespace
}  // namespace railio::test
