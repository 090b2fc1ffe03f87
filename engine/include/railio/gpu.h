#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "railio/error.h"
#include "railio/export.h"
#include "railio/segment.h"
#include "railio/types.h"

namespace railio {

/// GPU work that a transfer waits for: what an event, or a stream, stands for at the time of the
/// call. The handle is a hipEvent_t, hipStream_t, cudaEvent_t or cudaStream_t.
struct After {
  enum class Kind : std::uint8_t { event, stream };
  Kind kind = Kind::stream;
  void* handle = nullptr;
  /// The GPU's number. Each GPU has a default stream with the same handle, and without this, the
  /// work is that on each GPU whose memory the session, or else the engine, has.
  std::optional<int> device{};

  static After event(void* event, std::optional<int> device = {}) {
    return {Kind::event, event, device};
  }
  static After stream(void* stream, std::optional<int> device = {}) {
    return {Kind::stream, stream, device};
  }
};

/// A point in a GPU's work.
class RAILIO_API GpuEvent {
 public:
  virtual ~GpuEvent() = default;
  /// Never waits.
  virtual Result<bool> fired() = 0;
};

/// The segments' pages, from `skip` bytes into the first. Bases are addresses that the GPU reaches.
struct GpuPages {
  std::span<const Segment> segments;
  std::span<const std::uint64_t> indices;
  std::uint64_t skip = 0;
};

/// A set of copiers, and the most that each of their copies has, on both sides together.
struct GpuCopierSpec {
  std::size_t count = 0;
  std::size_t segments = 0;
  std::size_t indices = 0;
  std::uint64_t bytes = 0;
  /// 0 for GpuTraits::blocks.
  unsigned blocks = 0;
};

/// The means to run one copy at a time on a GPU. One thread uses it at a time.
class RAILIO_API GpuCopier {
 public:
  virtual ~GpuCopier() = default;
  /// Starts a copy and returns. A short one may wait for the next call of finished(), to share a
  /// launch with others. The lists need not outlive the call. After an error nothing runs.
  virtual Status start(const GpuPages& from, const GpuPages& to, std::uint64_t length) = 0;
  /// True once the copy has ended and its bytes are visible. Never waits.
  virtual Result<bool> finished() = 0;
  /// Returns when no copy is running.
  virtual void drain() = 0;
};

/// What another process needs to map one allocation: a handle, or else a descriptor.
struct GpuShare {
  std::uint64_t size = 0;
  Bytes handle{};
  /// Whoever asked for the share closes it.
  int fd = -1;
};

/// Another process's allocations, end to end, as one of this process's GPUs reaches them. Its calls
/// and its destructor may take long.
class RAILIO_API GpuMapping {
 public:
  virtual ~GpuMapping() = default;
  /// Appends the next allocation. `share` comes from a peer: check it.
  virtual Status add(const GpuShare& share) = 0;
  /// Once all have been added.
  virtual std::byte* address() const = 0;
};

/// The start of a range of GPU memory, as a dma-buf. The receiver closes `fd`.
struct DmaBuf {
  int fd = -1;
  /// Where the range's first byte lies in the dma-buf.
  std::uint64_t offset = 0;
  /// How much of the range it holds. Virtual memory may need one for each of its parts.
  std::uint64_t size = 0;
};

/// What it takes before GPU work can see bytes that a NIC has reported as written.
enum class GpuFlush : std::uint8_t {
  none,
  nic_read,      ///< The same NIC reads from the GPU.
  runtime_call,  ///< GpuRuntime::flush_writes.
};

/// What sets one vendor's GPUs apart.
struct GpuTraits {
  /// The defaults of the options `gpu_blocks` and `gpu_gather_rate`.
  unsigned blocks = 0;
  std::uint64_t gather_rate = 0;
  /// Its driver may serve a NIC's dma-buf by moving the whole allocation to host memory.
  bool dmabuf_may_evict = false;
};

/// What railio needs of HIP or CUDA. Every call is safe from any thread, and leaves that thread's
/// current device as it was. Whatever a runtime hands out keeps the runtime alive.
class RAILIO_API GpuRuntime {
 public:
  virtual ~GpuRuntime() = default;

  /// "hip" or "cuda".
  virtual std::string_view name() const = 0;
  virtual GpuTraits traits() const = 0;
  virtual Result<int> device_count() = 0;
  /// Such as "0000:05:00.0". Unlike a device's number, it is the same in every process.
  virtual Result<std::string> pci_address(int device) = 0;
  /// The device that holds the range, or nothing if it is not this runtime's device memory. From
  /// then on the runtime's synchronous copies to it have really ended when they return.
  virtual Result<std::optional<int>> locate(const void* address, std::size_t size) = 0;

  virtual Result<std::shared_ptr<void>> allocate(int device, std::size_t size) = 0;
  /// Device memory that no cache of the GPU holds, where the vendor has such.
  virtual Result<std::shared_ptr<void>> allocate_uncached(int device, std::size_t size) = 0;
  /// Host memory that the device reaches at the same address.
  virtual Result<std::shared_ptr<void>> allocate_pinned(int device, std::size_t size) = 0;
  /// Copies between host and device memory, either way, and waits for the end. It is ordered with
  /// none of the application's streams.
  virtual Status copy(int device, void* to, const void* from, std::size_t size) = 0;

  /// May take long.
  virtual Result<std::vector<std::unique_ptr<GpuCopier>>> make_copiers(int device,
                                                                       GpuCopierSpec spec) = 0;
  /// `near` are the devices that the caller is known to use. Dropping the result never waits.
  virtual Result<std::unique_ptr<GpuEvent>> capture(After after, std::span<const int> near) = 0;

  /// Lets the device's copies use a range of this process: of a GPU, or pinned. Or says why not.
  virtual Status reach(int device, const void* address, std::size_t size) = 0;
  /// All of the allocations that a range of device memory touches.
  virtual Result<std::span<const std::byte>> allocations_under(const void* address,
                                                               std::size_t size) = 0;
  /// For the allocation that starts there.
  virtual Result<GpuShare> share(int device, const void* start) = 0;
  /// It is empty, and has room for allocations of `bytes` in all.
  virtual Result<std::unique_ptr<GpuMapping>> start_mapping(int device, std::uint64_t bytes) = 0;

  virtual Result<DmaBuf> export_dmabuf(int device, const void* address, std::size_t size) = 0;
  /// With GpuTraits::dmabuf_may_evict: the host memory that holds the device's buffers now, those
  /// of all processes.
  virtual Result<std::uint64_t> host_memory_used(int device) = 0;
  virtual Result<GpuFlush> flush_needed(int device) = 0;
  virtual Status flush_writes(int device) = 0;
};

/// Loads HIP or CUDA, whichever has a device. An engine never needs this: it uses the runtime that
/// the process has loaded already. It is for programs that have no GPU code of their own.
RAILIO_API Result<std::shared_ptr<GpuRuntime>> load_gpu_runtime();

}  // namespace railio
