// Runs kernels from their real source, thread by thread, and checks each of their accesses.
#include <algorithm>
#include <array>
#include <cstring>
#include <tuple>

#include "backends/gpu/copy_work.h"
#include "backends/gpu/kernels.h"
#include "tests/backends/gpu/machine.h"

namespace railio::gpu {
namespace {

/// What would fault on a GPU, where the CPU would let it pass.
struct Fault {
  const char* what;
};

/// The kernel that is running. Its machine is locked.
struct Grid {
  struct Window {
    std::uintptr_t start = 0;
    std::size_t size = 0;
    std::byte* bytes = nullptr;
  };

  const test::Machine* machine = nullptr;
  int device = 0;
  unsigned blocks = 0;
  unsigned block = 0;
  unsigned thread = 0;
  /// Memory that it is known to reach.
  std::array<Window, 4> windows{};
  std::size_t next_window = 0;

  std::byte* reach(std::uintptr_t address, std::size_t size, std::size_t alignment) {
    if (address % alignment != 0) throw Fault{"a kernel made a misaligned access"};
    for (const Window& window : windows) {
      const std::uintptr_t offset = address - window.start;
      if (offset < window.size && size <= window.size - offset) return window.bytes + offset;
    }
    return open_window(address, size);
  }

  std::byte* open_window(std::uintptr_t address, std::size_t size) {
    if (!machine->reaches(device, address, size)) {
      throw Fault{"a kernel ran on memory that its device cannot reach"};
    }
    auto [start, end] = machine->pinned_at(address);
    if (const auto* found = machine->allocation_at(address)) {
      start = found->first;
      end = start + found->second.size;
    }
    std::byte* const bytes = machine->reach(reinterpret_cast<void*>(start));
    windows[next_window++ % windows.size()] = {start, end - start, bytes};
    return bytes + (address - start);
  }
};

Grid grid;

// What device_code.h provides on a GPU.
#define RAILIO_DEVICE inline
#define RAILIO_KERNEL(threads) inline
#define RAILIO_UNROLL
#define RAILIO_NO_UNROLL

struct alignas(16) WideWord {
  std::uint64_t low, high;
};

unsigned block_count() { return grid.blocks; }
unsigned block_number() { return grid.block; }
unsigned thread_number() { return grid.thread; }
unsigned uniform(unsigned value) { return value; }
unsigned multiply_high(unsigned a, unsigned b) { return static_cast<unsigned>(1UL * a * b >> 32U); }

template <class T>
T& at(unsigned long address) {
  return *reinterpret_cast<T*>(grid.reach(address, sizeof(T), alignof(T)));
}
template <class T>
const T& constant_at(unsigned long address) {
  return at<T>(address);
}

}  // namespace
}  // namespace railio::gpu

#include "backends/gpu/copy_kernel.cu"
#include "tests/backends/gpu/test_kernels.cu"

namespace railio::test {
namespace {

template <auto Kernel, unsigned Threads, class... Arguments>
std::function<bool()> prepare_call(Machine& machine, unsigned blocks, void** places,
                                   void (* /*signature*/)(Arguments...)) {
  std::tuple<Arguments...> arguments;
  std::apply([&](auto&... each) { (std::memcpy(&each, *places++, sizeof each), ...); }, arguments);
  return [&machine, blocks, device = machine.device(), arguments] {
    if (machine.kernels_held) return false;
    gpu::Grid& grid = gpu::grid = {&machine, device, blocks};
    try {
      for (grid.block = 0; grid.block < blocks; ++grid.block) {
        for (grid.thread = 0; grid.thread < Threads; ++grid.thread) std::apply(Kernel, arguments);
      }
    } catch (const gpu::Fault& fault) {
      machine.violations.emplace_back(fault.what);
    }
    return true;
  };
}

template <auto Kernel, unsigned Threads>
constexpr CpuKernel on_cpu(std::string_view name) {
  return {name, Threads, [](Machine& machine, unsigned blocks, void** arguments) {
            return prepare_call<Kernel, Threads>(machine, blocks, arguments, Kernel);
          }};
}

}  // namespace

const CpuKernel* find_kernel(std::string_view name) {
  static constexpr std::array kernels = {
      on_cpu<gpu::railio_copy, gpu::block_threads>(gpu::copy_kernel_name),
      on_cpu<gpu::read_words, 256>("read_words"),
      on_cpu<gpu::reference_copy, 1024>("reference_copy")};
  const auto* found = std::ranges::find(kernels, name, &CpuKernel::name);
  return found != kernels.end() ? found : nullptr;
}

}  // namespace railio::test
