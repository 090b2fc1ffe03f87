// railio-gpu-baselines PAGE_BYTES [DEPTH]: what the first GPU does with no engine in the way, on
// about 320 MiB. It prints JSON, with rates in GB/s:
//
//   kernel, kernel_at_limit     a bare kernel on shuffled pages in 160 regions, on all of the GPU
//                               and on the `blocks` that an engine takes by default, with DEPTH
//                               requests in flight, or one
//   pinned_write, pinned_read   one contiguous copy to and from pinned memory
//
// railio-gpu-baselines register: the `milliseconds` that an engine's first GPU region takes.
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>
#include <random>

#include "backends/gpu/runtimes.h"
#include "railio/engine.h"
#include "tests/backends/gpu/test_kernels.h"
#include "tests/support/must.h"

namespace railio::test {
namespace {

constexpr std::size_t regions = 160;
constexpr std::size_t region_bytes = 8 << 20;
constexpr std::size_t request_bytes = regions * region_bytes / 4;
constexpr unsigned all_blocks = 1056;

class Baselines {
 public:
  Baselines(const gpu::DeviceObjects& device, std::size_t page_bytes, std::size_t depth)
      : device_(device),
        depth_(depth),
        page_bytes_(page_bytes),
        count_(static_cast<unsigned>(region_bytes / page_bytes / 4)) {
    std::vector<unsigned> pages(region_bytes / page_bytes);
    std::iota(pages.begin(), pages.end(), 0U);
    std::ranges::shuffle(pages, std::mt19937_64(page_bytes));
    std::copy_n(pages.begin(), 2 * count_, static_cast<unsigned*>(list_.get()));
  }

  void report() {
    const unsigned blocks = device_.vendor().traits().blocks;
    const double wide = rate_of_kernel(all_blocks);
    const double narrow = rate_of_kernel(blocks);
    const double written =
        rate(request_bytes, [&] { copy(pinned_.get(), from_.get(), request_bytes); });
    const double read = rate(request_bytes, [&] { copy(to_.get(), pinned_.get(), request_bytes); });
    fmt::print(R"({{"kernel": {:.2f}, "kernel_at_limit": {:.2f}, "blocks": {}, )"
               R"("pinned_write": {:.2f}, "pinned_read": {:.2f}}})"
               "\n",
               wide, narrow, blocks, written, read);
  }

 private:
  void copy(void* to, const void* from, std::size_t size) const {
    gpu::Vendor& vendor = device_.vendor();
    must(vendor.check(vendor.copy_async(to, from, size, stream_.get()), "a copy"));
  }

  void wait() const {
    must(device_.vendor().check(device_.calls().stream_synchronize(stream_.get()), "waiting"));
  }

  /// From the call until the bytes have landed: the median of seven, after one that is not counted.
  template <class Work>
  double rate(std::size_t bytes, Work work) const {
    std::array<double, 8> rates{};
    for (double& each : rates) {
      const auto start = std::chrono::steady_clock::now();
      work();
      wait();
      each = static_cast<double>(bytes) * 1e-9 /
             Seconds(std::chrono::steady_clock::now() - start).count();
    }
    std::sort(rates.begin() + 1, rates.end());
    return rates[4];
  }

  /// One region's pages are checked, since a rate means nothing if they did not move.
  double rate_of_kernel(unsigned blocks) const {
    auto* const expected = static_cast<std::byte*>(pinned_.get());
    std::byte* const landed = expected + region_bytes;
    const auto last_region = [](const gpu::Object& pool) {
      return static_cast<std::byte*>(pool.get()) + (regions - 1) * region_bytes;
    };
    std::generate_n(expected, region_bytes, [random = std::minstd_rand(blocks)]() mutable {
      return std::byte(random() % 256);
    });
    copy(last_region(from_), expected, region_bytes);
    const double measured = rate(depth_ * regions * count_ * page_bytes_, [&] {
      for (std::size_t request = 0; request < depth_; ++request) {
        copy(list_on_gpu_.get(), list_.get(), sizeof(unsigned) * 2 * count_);
        must(gpu::launch(device_, kernel_, blocks, 1024, stream_.get(), from_.get(), to_.get(),
                         list_on_gpu_.get(), count_, static_cast<unsigned>(page_bytes_ / 16)));
      }
    });
    copy(landed, last_region(to_), region_bytes);
    wait();
    const auto* pages = static_cast<const unsigned*>(list_.get());
    for (unsigned i = 0; i < count_; ++i) {
      if (std::memcmp(expected + pages[i] * page_bytes_, landed + pages[count_ + i] * page_bytes_,
                      page_bytes_) != 0) {
        throw std::runtime_error("the kernel moved wrong bytes");
      }
    }
    return measured;
  }

  const gpu::DeviceObjects& device_;
  const std::size_t depth_;
  const std::size_t page_bytes_;
  const unsigned count_;
  const gpu::Object module_ = must(device_.module(gpu::test_kernel_code()));
  void* const kernel_ = must(device_.function(module_, "reference_copy"));
  const gpu::Object from_ = must(device_.device_memory(regions * region_bytes));
  const gpu::Object to_ = must(device_.device_memory(regions * region_bytes));
  const gpu::Object pinned_ = must(device_.pinned_memory(request_bytes));
  const gpu::Object list_ = must(device_.pinned_memory(region_bytes));
  const gpu::Object list_on_gpu_ = must(device_.device_memory(region_bytes));
  const gpu::Object stream_ = must(device_.stream(0));
};

void time_first_registration() {
  constexpr std::size_t bytes = 1 << 30;
  const std::shared_ptr<void> memory = must(must(load_gpu_runtime())->allocate(0, bytes));
  const IOEngine engine = must(IOEngine::create("baselines"));
  const auto start = std::chrono::steady_clock::now();
  const Region region = must(engine.register_address(memory.get(), bytes));
  fmt::print("{{\"milliseconds\": {:.1f}}}\n",
             Seconds(std::chrono::steady_clock::now() - start).count() * 1000);
}

void run(std::string_view size, std::string_view depth) {
  if (size == "register") return time_first_registration();
  const std::uint64_t page_bytes = parse_size(size).value_or(0);
  if (page_bytes == 0 || page_bytes % 16 != 0 || page_bytes > region_bytes / 4) {
    throw std::runtime_error("it takes register, or PAGE_BYTES, a multiple of 16 up to 2 MiB");
  }
  const gpu::DeviceObjects device(must(gpu::load_any_vendor()), 0);
  const gpu::DeviceScope scope = device.enter();
  must(scope.entered());
  Baselines(device, page_bytes, std::max<std::size_t>(1, parse_size(depth).value())).report();
}

}  // namespace
}  // namespace railio::test

int main(int argc, char** argv) {
  try {
    railio::test::run(argc > 1 ? argv[1] : "", argc > 2 ? argv[2] : "1");
    return 0;
  } catch (const std::exception& error) {
    std::ignore = std::fprintf(stderr, "railio-gpu-baselines: %s\n", error.what());
    return 1;
  }
}
