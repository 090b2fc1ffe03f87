#include "backends/rdma/gpu_access.h"

#include <algorithm>
#include <array>
#include <mutex>

#include "backends/rdma/errors.h"
#include "backends/rdma/loopback.h"
#include "engine/base/bytes.h"
#include "engine/base/mutex.h"
#include "engine/base/rail_keys.h"
#include "engine/base/time.h"

namespace railio::rdma {
namespace {

/// Large enough to be an allocation of its own, and to show in the driver's counts.
constexpr std::size_t trial_block_bytes = 4 << 20;
/// Aligned to neither the block nor a page, as is usual for a tensor.
constexpr std::size_t trial_offset = (64 << 10) + 512;
constexpr std::size_t pattern_bytes = 256;

Result<DeviceMemory> register_by(GpuMethod method, const Device& device, const Memory& memory,
                                 DmaBufs& exported, bool relaxed_ordering) {
  return method == GpuMethod::dmabuf
             ? register_by_dmabuf(device, memory, exported, relaxed_ordering)
             : register_by_address(device, memory, relaxed_ordering);
}

/// A new GPU allocation, of which a few bytes are registered.
struct TrialBuffer {
  std::shared_ptr<void> block;
  Memory memory;
  DeviceMemory keys;
};

Result<TrialBuffer> make_trial_buffer(const Port& port, const Memory::Gpu& gpu, GpuMethod method) {
  RAILIO_TRY_GET(block, gpu.runtime->allocate(gpu.device, trial_block_bytes));
  const Memory memory{static_cast<std::byte*>(block.get()) + trial_offset, pattern_bytes,
                      Access::write, true, gpu};
  DmaBufs exported(memory);
  RAILIO_TRY_GET(keys, register_by(method, *port.device, memory, exported, false));
  return TrialBuffer{std::move(block), memory, std::move(keys)};
}

/// Memory that is evicted to the host keeps its bytes, but every kernel reads them over PCIe.
Status check_dmabuf_stays(const Port& port, const Memory::Gpu& gpu) {
  // The counter covers the whole GPU, so trials run one at a time, and a verdict needs two samples.
  const std::lock_guard turn(detail::process_mutex<TrialBuffer>());
  const auto unknown = [](const Error& why) {
    return fail(detail::about("it is not known to stay on the GPU", why));
  };
  std::array<TrialBuffer, 8> samples;
  int stayed = 0;
  int moved = 0;
  for (TrialBuffer& sample : samples) {
    const auto before = gpu.runtime->host_memory_used(gpu.device);
    if (!before) return unknown(before.error());
    RAILIO_TRY_GET(made, make_trial_buffer(port, gpu, GpuMethod::dmabuf));
    sample = std::move(made);
    const auto after = gpu.runtime->host_memory_used(gpu.device);
    if (!after) return unknown(after.error());
    // A fall shows that others freed memory meanwhile, which could hide a rise.
    if (*after >= *before && *after < *before + trial_block_bytes / 4 && ++stayed == 2) return {};
    if (*after >= *before + trial_block_bytes && ++moved == 2)
      return fail(ErrorCode::unsupported, "it moves the memory from the GPU to the host");
  }
  return unknown({ErrorCode::unsupported, "the GPU's use of host memory keeps changing"});
}

/// Passes if the port is down or cannot loop back, since that says nothing about the GPU.
Status check_pattern(const Port& port, TrialBuffer& sample) {
  const Memory::Gpu& gpu = *sample.memory.gpu;
  Bytes pattern(pattern_bytes);
  RAILIO_TRY(gpu.runtime->copy(gpu.device, sample.memory.address, pattern.data(), pattern_bytes));
  std::ranges::generate(pattern, [next = 0]() mutable { return std::byte(++next % 251); });
  RAILIO_TRY_GET(host, PinnedBuffer::create(*port.device, pattern_bytes));
  detail::copy_bytes(pattern, host.data());
  auto loopback = Loopback::create(port);
  if (!loopback) return {};
  const Result<bool> ended =
      loopback
          ->start_write_and_read(host.entry(0, pattern_bytes),
                                 detail::entry_at(sample.keys.remote, 0, pattern_bytes))
          .and_then([&] {
            return poll_until(loopback_timeout, [&] { return loopback->is_complete(); });
          });
  if (loopback->was_denied()) return fail(detail::about("a trial write failed", ended.error()));
  if (!ended.value_or(false)) return {};

  Bytes landed(pattern_bytes);
  RAILIO_TRY(gpu.runtime->copy(gpu.device, landed.data(), sample.memory.address, pattern_bytes));
  if (landed == pattern) return {};
  return fail(ErrorCode::unsupported,
              "a trial write did not reach its place on the GPU, which the IOMMU or PCIe ACS can "
              "cause");
}

}  // namespace

Status try_gpu_method(const Port& port, const Memory::Gpu& gpu, GpuMethod method) {
  if (method == GpuMethod::dmabuf) {
    if (!*port.device->options().dmabuf)
      return fail(ErrorCode::unsupported, "the option dmabuf is off");
    if (gpu.runtime->traits().dmabuf_may_evict) RAILIO_TRY(check_dmabuf_stays(port, gpu));
  }
  RAILIO_TRY_GET(sample, make_trial_buffer(port, gpu, method));
  return check_pattern(port, sample);
}

Status TrialCache::once(unsigned key, const std::function<Status()>& trial) {
  const detail::MutexLock lock(mutex_);
  const auto known = outcomes_.find(key);
  if (known != outcomes_.end() && backend_.now() < known->second.expires)
    return detail::copy_of(known->second.status);
  Status status = trial();
  outcomes_[key] = {detail::copy_of(status),
                    status ? detail::never : backend_.now() + std::chrono::minutes(1)};
  return status;
}

Result<DeviceMemory> GpuAccess::register_memory(const Memory& memory, DmaBufs& exported,
                                                bool relaxed_ordering) {
  const Memory::Gpu& gpu = *memory.gpu;
  std::array methods = {GpuMethod::dmabuf, GpuMethod::peer_memory};
  if (gpu.runtime->traits().dmabuf_may_evict) std::ranges::reverse(methods);
  std::map<GpuMethod, std::string> reasons;
  for (const GpuMethod method : methods) {
    const Status tried = trials_.once(2 * gpu.number + static_cast<unsigned>(method),
                                      [&] { return try_gpu_method(port_, gpu, method); });
    auto made = tried.and_then(
        [&] { return register_by(method, *port_.device, memory, exported, relaxed_ordering); });
    if (made) return made;
    reasons[method] = made.error().message;
  }
  return fail(
      ErrorCode::unsupported,
      "it cannot register GPU memory by dma-buf ({}) or by peer memory ({}); check that the "
      "kernel and the GPU driver have dma-buf support, or load the peer-memory module",
      reasons[GpuMethod::dmabuf], reasons[GpuMethod::peer_memory]);
}

}  // namespace railio::rdma
