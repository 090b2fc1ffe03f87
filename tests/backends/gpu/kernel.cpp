// The copy kernel and its launches, on the stand-in GPU.
#include "backends/gpu/spans.h"
#include "engine/plan/runs.h"
#include "tests/backends/gpu/machine.h"
#include "tests/support/bed.h"

namespace railio::test {
namespace {

using detail::Slice;

GpuPages pages_of(const Slice& slice) { return {slice.segments, slice.indices, slice.skip}; }

Slice contiguous(const void* address, std::uint64_t bytes) {
  Segment whole{};
  whole.base = reinterpret_cast<std::uintptr_t>(address);
  whole.size = whole.page_bytes = bytes;
  whole.count = 1;
  return {{whole}, {0}, 0, bytes};
}

void await_copy(GpuCopier& copier) {
  while (!must(copier.finished())) {
  }
}

/// Gathers the slice with the kernel, scatters that back after inverting it, and holds both against
/// the CPU's own walk of the layout.
void check_against_cpu(GpuRuntime& gpu, const Slice& slice, unsigned blocks) {
  const auto walk = [&](const std::function<void(std::byte&)>& visit) {
    for (detail::Runs runs(slice); runs.left() > 0;) {
      const detail::Run run = runs.next(runs.left());
      std::for_each_n(StandInGpu::resolve(run.start), run.length, visit);
    }
  };
  const auto gathered_by_cpu = [&] {
    Bytes bytes;
    walk([&](std::byte& byte) { bytes.push_back(byte); });
    return bytes;
  };
  walk([random = std::minstd_rand(slice.length)](std::byte& byte) mutable {
    byte = std::byte(random() % 256);
  });
  const auto copier =
      std::move(must(gpu.make_copiers(0, {1, 8, 64, slice.length, blocks})).front());
  const auto stage = must(gpu.allocate_pinned(0, slice.length));
  const std::span staged(static_cast<std::byte*>(stage.get()), slice.length);
  const Slice packed = contiguous(stage.get(), slice.length);
  REQUIRE_OK(copier->start(pages_of(slice), pages_of(packed), slice.length));
  await_copy(*copier);
  REQUIRE(compare(staged, gathered_by_cpu()) == "same");
  for (std::byte& byte : staged) byte = ~byte;
  REQUIRE_OK(copier->start(pages_of(packed), pages_of(slice), slice.length));
  await_copy(*copier);
  REQUIRE(compare(staged, gathered_by_cpu()) == "same");
  REQUIRE(StandInGpu::violations().empty());
}

TEST_CASE("the kernel's multipliers divide exactly", "[gpu]") {
  std::mt19937_64 random(1);
  std::size_t wrong = 0;
  for (int round = 0; round < 20'000; ++round) {
    const std::uint64_t power = std::uint64_t{1} << random() % 31;
    const std::uint64_t value = std::clamp<std::uint64_t>(
        round % 2 == 0 ? power + random() % 3 - 1 : random() % power, 1, 1 << 30);
    const gpu::Divisor divisor = gpu::divisor_for(value);
    const std::uint64_t top = (1U << 31U) - 1;
    for (const std::uint64_t x : {value - 1, value, top / value * value - 1, top, random() % top}) {
      wrong += (2 * x * divisor.multiplier >> 32U >> divisor.shift) != x / value ? 1 : 0;
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE("each of the kernel's loops moves the bytes that the CPU would", "[gpu]") {
  const StandInGpu stand_in({});
  const auto memory = must(stand_in.runtime()->allocate(0, 64 << 20));
  std::mt19937_64 random(2);
  std::set<gpu::Loop> loops;
  for (int round = 0; round < 300; ++round) {
    CAPTURE(round);
    const std::uint64_t unit = std::array{1, 2, 4, 8, 16, 256, 512}[round % 7];
    Slice slice;
    std::uint64_t bytes = 0;
    for (std::uint64_t i = 0, segments = 1 + random() % 3; i < segments; ++i) {
      Segment& segment = slice.segments.emplace_back();
      segment.base =
          reinterpret_cast<std::uintptr_t>(memory.get()) + (i << 24U) + unit * (random() % 4);
      segment.stride = segment.page_bytes = segment.size = unit * (1 + random() % 9);
      segment.dimensions = round % 2 == 0 ? 0 : static_cast<unsigned>(random() % 5);
      for (unsigned d = 0; d < segment.dimensions; ++d) {
        segment.rows[d] = 1 + random() % 3;
        segment.row_stride[d] = segment.stride + unit;
        segment.stride = segment.rows[d] * segment.row_stride[d];
        segment.page_bytes *= segment.rows[d];
      }
      segment.first = static_cast<unsigned>(slice.indices.size());
      segment.count = static_cast<unsigned>(1 + random() % 12);
      for (unsigned page = 0; page < segment.count; ++page) slice.indices.push_back(page * 5 % 13);
      segment.begin = std::exchange(bytes, bytes + segment.page_bytes * segment.count);
    }
    slice.skip = random() % (slice.segments[0].page_bytes / unit) * unit;
    slice.length = (1 + random() % ((bytes - slice.skip) / unit)) * unit;
    check_against_cpu(*stand_in.runtime(), slice, 1 + round % 3);

    std::vector<gpu::Span> room(16);
    const auto address = reinterpret_cast<gpu::Address>(room.data());
    const gpu::Table table =
        gpu::write_table(pages_of(slice), pages_of(contiguous(nullptr, slice.length)), slice.length,
                         reinterpret_cast<std::byte*>(room.data()), address);
    loops.insert(reinterpret_cast<const gpu::Span*>(table.copy.spans)->loop);
  }
  CHECK(loops.size() == static_cast<std::size_t>(gpu::Loop::rows_1) + 1);
}

TEST_CASE("a copy crosses the ends of pages and rows that are too long for 32 bits", "[gpu]") {
  constexpr std::uint64_t gib = 1 << 30;
  const StandInGpu stand_in({.memory_bytes = 64 * gib});
  const auto memory = must(stand_in.runtime()->allocate(0, 60 * gib));
  Segment segment{};
  segment.base = reinterpret_cast<std::uintptr_t>(memory.get());
  segment.stride = 30 * gib;
  segment.count = 2;
  SECTION("one row") { segment.size = 5 * gib + 48; }
  SECTION("long rows") {
    segment = {0, segment.base, segment.stride, 5 * gib + 1, {3}, {6 * gib}, 0, 0, 0, 2, 1};
  }
  SECTION("many short rows") {
    segment = {0, segment.base, segment.stride, 1, {5 * gib, 2}, {2, 11 * gib}, 0, 0, 0, 2, 2};
  }
  SECTION("many blocks of rows") {
    segment = {
        0, segment.base, segment.stride, 48, {7, gib / 64, 2}, {64, 512, 9 * gib}, 0, 0, 0, 2, 3};
  }
  segment.page_bytes = segment.size;
  std::vector<std::uint64_t> ends = {segment.size};
  for (unsigned d = 0; d < segment.dimensions; ++d)
    ends.push_back(segment.page_bytes *= segment.rows[d]);
  for (const std::uint64_t end : ends) {
    CAPTURE(end);
    check_against_cpu(*stand_in.runtime(), {{segment}, {1, 0}, end - std::min(end, 4000UL), 9008},
                      2);
  }
}

TEST_CASE("short copies that have gathered share one launch, and upload nothing", "[gpu]") {
  const StandInGpu stand_in({.vendor = GENERATE("cuda", "hip")});
  GpuRuntime& gpu = *stand_in.runtime();
  const std::size_t count = GENERATE(8, 40);
  const Buffer from(count * 5000, 1, stand_in.runtime());
  const Buffer to(count * 5000, 2, stand_in.runtime());
  const auto copiers = must(gpu.make_copiers(0, {count, 2, 2, 1 << 20}));
  const std::uint64_t copies = StandInGpu::counts().plain_copies;
  for (std::size_t i = 0; i < count; ++i) {
    const auto part = [i](const Buffer& of) {
      return contiguous(static_cast<char*>(of.data()) + i * 5000, 5000);
    };
    REQUIRE_OK(copiers[i]->start(pages_of(part(from)), pages_of(part(to)), 5000));
    // The others gather while the first is held up.
    StandInGpu::hold_kernels(true);
    CHECK(!must(copiers[i]->finished()));
  }
  StandInGpu::hold_kernels(false);
  for (const auto& copier : copiers) await_copy(*copier);
  CHECK(StandInGpu::counts().launches == (count <= gpu::Launch::max_copies ? 2 : 3));
  CHECK(StandInGpu::counts().plain_copies == copies);
  CHECK_SAME(to.read(), from.read());
}

TEST_CASE("a long copy is cut into launches, unless it may have the whole GPU", "[gpu]") {
  const std::string vendor = GENERATE("cuda", "hip");
  const StandInGpu stand_in({.vendor = vendor});
  GpuRuntime& gpu = *stand_in.runtime();
  constexpr std::size_t bytes = 100 << 20;
  const auto memory = must(gpu.allocate(0, 2 * bytes));
  const auto address = reinterpret_cast<std::uintptr_t>(memory.get());
  auto* const words = reinterpret_cast<std::uint64_t*>(StandInGpu::resolve(address));
  for (std::size_t at = 0; at < bytes; at += 4096) words[at / 8] = at + 1;
  const unsigned blocks = GENERATE(0, 1056);
  const auto copiers = must(gpu.make_copiers(0, {1, 2, 2, bytes, blocks}));
  REQUIRE_OK(copiers[0]->start(
      pages_of(contiguous(memory.get(), bytes)),
      pages_of(contiguous(static_cast<char*>(memory.get()) + bytes, bytes)), bytes));
  await_copy(*copiers[0]);
  CHECK(std::memcmp(words, words + bytes / 8, bytes) == 0);
  CHECK(StandInGpu::counts().launches == (blocks == 0 ? 3 : 1));
  if (blocks == 0) CHECK(StandInGpu::counts().most_blocks == (vendor == "hip" ? 32 : 16));
}

TEST_CASE("the kernel is compiled only if no embedded code loads, and then once", "[gpu]") {
  const std::string vendor = GENERATE("cuda", "hip");
  const bool loads = GENERATE(true, false);
  Bed bed("shm", StandInGpu::Traits{.vendor = vendor, .loads_embedded_code = loads});
  const bool is_embedded =
      std::ranges::count(gpu::copy_kernel_code().images, vendor == "hip" ? "gfx942" : "sm_",
                         &gpu::KernelCode::Image::target) > 0;
  for (int engines = 0; engines < 2; ++engines) {
    Pairing p(bed, {.bytes = 4096, .kinds = {{Kind::gpu, Kind::second_gpu}}});
    check_both_ways(p);
  }
  CHECK(StandInGpu::counts().compilations == (is_embedded && loads ? 0 : 1));
}

TEST_CASE("the stand-in offers every call that the product looks for", "[gpu]") {
  std::vector<std::string> missing;
  std::size_t sought = 0;
  const detail::Symbols recorded = [&](const char* name) {
    ++sought;
    if (stand_in_symbol(name) == nullptr) missing.emplace_back(name);
    return stand_in_symbol(name);
  };
  const StandInGpu stand_in({});
  gpu::KernelCompiler for_cuda(gpu::nvrtc, [&] { return recorded; });
  gpu::KernelCompiler for_hip(gpu::hiprtc, [&] { return recorded; });
  CHECK_OK(gpu::make_cuda(recorded, for_cuda));
  CHECK_OK(gpu::make_hip(recorded, for_hip, stand_in_file));
  CHECK_OK(for_cuda.compile(gpu::copy_kernel_code(), "sm_90"));
  CHECK_OK(for_hip.compile(gpu::copy_kernel_code(), "gfx942"));
  // These two only choose and find the files of NVRTC.
  for (const char* name : {"cuDriverGetVersion", "nvrtcVersion"}) recorded(name);
  CAPTURE(missing);
  CHECK(missing.empty());
  CHECK(sought > 100);
}

}  // namespace
}  // namespace railio::test
