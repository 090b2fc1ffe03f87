#include "benchmark/pool.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <future>

#include "command/common/errors.h"

namespace railio::bench {
namespace {

constexpr std::size_t block_bytes = 16 << 10;

/// The source's bytes from `position` on.
void write_pattern(std::span<std::byte> out, std::uint64_t position, std::uint64_t seed) {
  for (std::size_t done = 0; done < out.size();) {
    const std::uint64_t at = position + done;
    std::uint64_t word = (at / 8 + seed) * 0x9e3779b97f4a7c15U;
    word = (word ^ word >> 29U) | 0x0101010101010101U;
    if (at % 8 == 0 && out.size() - done >= 8) {
      std::memcpy(&out[done], &word, 8);
      done += 8;
    } else {
      out[done++] = static_cast<std::byte>(word >> (at % 8 * 8));
    }
  }
}

/// `expect` fills in what a block at some offset should hold.
template <class Expect>
std::optional<std::size_t> first_difference(std::span<const std::byte> bytes, Expect expect) {
  std::array<std::byte, block_bytes> expected;
  for (std::size_t at = 0; at < bytes.size(); at += block_bytes) {
    const auto block = bytes.subspan(at, std::min(block_bytes, bytes.size() - at));
    expect(std::span(expected).first(block.size()), at);
    if (std::memcmp(block.data(), expected.data(), block.size()) == 0) continue;
    return at + (std::ranges::mismatch(block, expected).in1 - block.begin());
  }
  return std::nullopt;
}

std::shared_ptr<void> allocate_host(std::size_t size) {
  const auto installed = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  void* memory = size < installed ? mmap(nullptr, size, PROT_READ | PROT_WRITE,
                                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0)
                                  : MAP_FAILED;
  if (memory == MAP_FAILED)
    throw Failure(fmt::format("cannot allocate {} MiB for the pool", size >> 20U));
  return {memory, [size](void* mapped) { munmap(mapped, size); }};
}

}  // namespace

Pool::Pool(const Workload& workload, End end)
    : workload_(workload), end_(end), region_bytes_(workload.region_bytes(end)) {
  const std::uint64_t bytes = workload.regions * region_bytes_;
  if (workload.is_on_gpu(end)) {
    gpu_ = must(load_gpu_runtime());
    const auto devices = static_cast<std::uint64_t>(std::max(1, must(gpu_->device_count())));
    device_ =
        static_cast<int>((end == End::local ? workload.device : workload.remote_device) % devices);
    memory_ = must(gpu_->allocate(device_, bytes));
  } else if (workload.is_in_files(end)) {
    files_.resize(workload.regions);
  } else if (!workload.allocated) {
    memory_ = workload.offload ? must(must(load_gpu_runtime())->allocate_pinned(0, bytes))
                               : allocate_host(bytes);
  }
  if (end != workload.source()) {
    source_pages_ = workload.page_list(workload.source());
    destination_pages_ = workload.page_list(end);
  }
  if (!workload.allocated) fill();
}

void Pool::fill() {
  const bool is_source = end_ == workload_.source();
  if (!is_source && !workload_.gpu && !workload_.allocated) return;
  edit_regions([&](std::uint64_t number, std::span<std::byte> region) -> Fault {
    if (is_source) {
      write_pattern(region, number * region_bytes_, workload_.seed);
    } else {
      std::ranges::fill(region, std::byte{0});
    }
    return std::nullopt;
  });
}

std::byte* Pool::region(std::uint64_t number) const {
  if (workload_.allocated) return allocations_[number].get();
  return static_cast<std::byte*>(memory_.get()) + number * region_bytes_;
}

template <class Edit>
Pool::Fault Pool::edit_regions(Edit edit) {
  std::atomic<std::uint64_t> next = 0;
  const auto work = [&]() -> Fault {
    const bool is_in_files = !files_.empty();
    Bytes copy(gpu_ || is_in_files ? region_bytes_ : 0);
    for (std::uint64_t number = next++; number < workload_.regions; number = next++) {
      if (gpu_) must(gpu_->copy(device_, copy.data(), region(number), region_bytes_));
      if (is_in_files) files_[number].load(copy);
      const std::span bytes(copy.empty() ? region(number) : copy.data(), region_bytes_);
      if (Fault fault = edit(number, bytes)) return fault;
      if (gpu_) must(gpu_->copy(device_, region(number), copy.data(), region_bytes_));
      if (is_in_files) files_[number].store(copy);
    }
    return std::nullopt;
  };
  // A GPU moves in a millisecond what one core takes a second to check.
  const std::uint64_t threads = std::min<std::uint64_t>(
      {workload_.gpu ? 8U : 1U, std::thread::hardware_concurrency(), workload_.regions});
  std::vector<std::future<Fault>> others;
  for (std::uint64_t i = 1; i < threads; ++i)
    others.push_back(std::async(std::launch::async, work));
  Fault fault = work();
  for (auto& other : others) {
    if (Fault theirs = other.get()) fault = std::move(theirs);
  }
  return fault;
}

std::vector<Region> Pool::register_with(const IOEngine& engine, const std::string& prefix) {
  std::vector<Region> regions;
  regions.reserve(workload_.regions);
  for (std::uint64_t number = 0; number < workload_.regions; ++number) {
    const RegionOptions options{.name = prefix.empty() ? "" : prefix + std::to_string(number),
                                .access = prefix.empty() ? Access::local : Access::write,
                                .owner = memory_};
    if (!files_.empty()) {
      regions.push_back(must(engine.register_file(files_[number].path(),
                                                  {options.name, options.access, region_bytes_})));
      continue;
    }
    regions.push_back(must(workload_.allocated
                               ? engine.allocate(region_bytes_, options)
                               : engine.register_address(region(number), region_bytes_, options)));
    if (workload_.allocated) allocations_.push_back(regions.back().buffer());
  }
  if (workload_.allocated) fill();
  return regions;
}

Pool::Fault Pool::check_and_clear() {
  return edit_regions([this](std::uint64_t number, std::span<std::byte> bytes) {
    return check_region(number, bytes);
  });
}

Pool::Fault Pool::check_region(std::uint64_t number, std::span<std::byte> bytes) const {
  const Workload& w = workload_;
  const End source = w.source();
  for (std::size_t page = 0; page < source_pages_.size(); ++page) {
    for (std::uint64_t row = 0; row < w.rows; ++row) {
      const std::uint64_t from = number * w.region_bytes(source) +
                                 source_pages_[page] * w.page_stride(source) +
                                 row * w.row_stride(source);
      const std::uint64_t to =
          destination_pages_[page] * w.page_stride(end_) + row * w.row_stride(end_);
      const std::span piece = bytes.subspan(to, w.row_bytes);
      if (const auto at =
              first_difference(piece, [&](std::span<std::byte> out, std::size_t offset) {
                write_pattern(out, from + offset, w.seed);
              })) {
        return fmt::format("byte {} of region {} is not what was sent", to + *at, number);
      }
      std::memset(piece.data(), 0, piece.size());
    }
  }
  if (const auto at = first_difference(bytes, [](std::span<std::byte> out, std::size_t /*offset*/) {
        std::memset(out.data(), 0, out.size());
      })) {
    return fmt::format("byte {} of region {} lies in no page, and was changed", *at, number);
  }
  return std::nullopt;
}

std::vector<RemoteRegion> find_pool(const Peer& peer, const std::string& prefix,
                                    std::uint64_t regions) {
  // One round trip, after which each is found in the cache.
  must(peer.regions());
  std::vector<RemoteRegion> pool;
  pool.reserve(regions);
  for (std::uint64_t number = 0; number < regions; ++number) {
    pool.push_back(must(peer.region(prefix + std::to_string(number))));
  }
  return pool;
}

}  // namespace railio::bench
