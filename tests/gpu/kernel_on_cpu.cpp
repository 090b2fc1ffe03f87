#include <bit>
#include <cstring>

#include "railio/segment.h"
#include "tests/gpu/machine.h"

// What a GPU compiler provides, under its names.
#define __device__
#define __global__
#define __launch_bounds__(threads)
namespace {
struct Dimension {
  unsigned x = 0;
};
thread_local Dimension gridDim, blockDim, blockIdx, threadIdx;
}  // namespace
#include "backends/gpu/copy_kernel.cu"

namespace railio::test {
namespace {

template <class T>
T argument(void** arguments, int position) {
  T value;
  std::memcpy(&value, arguments[position], sizeof value);
  return value;
}

}  // namespace

std::function<bool()> prepare_kernel(Machine& machine, unsigned blocks, unsigned threads,
                                     void** arguments) {
  return [&machine, blocks, threads, device = machine.device(),
          table = argument<std::uintptr_t>(arguments, 0), count = argument<unsigned>(arguments, 1),
          indices = argument<std::uintptr_t>(arguments, 2), packed = argument<void*>(arguments, 3),
          skip = argument<Word>(arguments, 4), length = argument<Word>(arguments, 5),
          word_bytes = argument<unsigned>(arguments, 6),
          scatter = argument<unsigned>(arguments, 7)] {
    std::vector<Segment> segments(count);
    std::memcpy(segments.data(), machine.resolve(table), count * sizeof(Segment));
    const auto* index_list = reinterpret_cast<const Word*>(machine.resolve(indices));
    for (Segment& segment : segments) {
      const auto* owner =
          machine.allocation_at(segment.base + index_list[segment.first] * segment.stride);
      if (owner == nullptr || owner->second.device != device) {
        machine.violations.emplace_back("the kernel ran on memory that is not its device's");
        return true;
      }
      segment.base += std::bit_cast<std::uintptr_t>(machine.backing) - machine.device_base;
    }
    // A GPU faults on a misaligned word, where the CPU would let it pass.
    const Layout layout{segments.data(), index_list, count};
    for (Word at = 0; at < length; at += word_bytes) {
      if ((layout.address_of(skip + at) | length) % word_bytes == 0) continue;
      machine.violations.emplace_back(
          "the kernel was given a word size that its layout does not allow");
      return true;
    }
    gridDim.x = blocks;
    blockDim.x = threads;
    for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
      for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) {
        railio_copy(segments.data(), count, index_list, packed, skip, length, word_bytes, scatter);
      }
    }
    return true;
  };
}

}  // namespace railio::test
