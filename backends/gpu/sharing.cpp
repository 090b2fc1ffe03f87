#include <bit>
#include <condition_variable>
#include <cstring>
#include <map>
#include <tuple>

#include "backends/gpu/device_objects.h"
#include "engine/base/bytes.h"
#include "engine/base/mutex.h"

namespace railio::gpu {
namespace {

/// The handle of an ordinary allocation. That of a part of virtual memory has another length.
struct AllocationHandle {
  Calls::IpcHandle ipc;
  /// HIP gives the same IPC handle for a later allocation at the same address.
  std::uint64_t id;
};

/// The IPC handles that this process has open. Many regions may lie in one allocation, and HIP does
/// not promise to count the openings of a handle.
class OpenHandles {
 public:
  using Key = std::tuple<const void*, int, decltype(Calls::IpcHandle::bytes)>;

  static OpenHandles& of_process() {
    // Engines may close while static objects are being destroyed.
    static auto* const handles = new OpenHandles;
    return *handles;
  }

  Result<Object> open(const DeviceObjects& device, const AllocationHandle& handle) {
    const Key key{reinterpret_cast<const void*>(device.calls().ipc_open), device.number(),
                  handle.ipc.bytes};
    const detail::MutexLock lock(mutex_);
    while (open_.contains(key) && open_[key].users == 0) closed_.wait(mutex_);
    if (!open_.contains(key)) {
      const Vendor& vendor = device.vendor();
      void* address = nullptr;
      const int code = vendor.clear_error(
          device.calls().ipc_open(&address, handle.ipc, Calls::ipc_lazy_peer_access));
      if (const Status opened = vendor.check(code, "opening an IPC handle"); !opened) {
        return detail::fail(opened.error().code, "{}{}", opened.error().message,
                            vendor.ipc_hint(code));
      }
      open_[key] = {address, handle.id};
    }
    if (open_[key].id != handle.id) {
      return detail::fail(ErrorCode::unsupported,
                          "an earlier allocation at its address is still mapped");
    }
    ++open_[key].users;
    return Object(open_[key].address, [this, device, key](void*) { close(device, key); });
  }

 private:
  struct Entry {
    void* address = nullptr;
    std::uint64_t id = 0;
    /// 0 while the handle is being closed.
    std::size_t users = 0;
  };

  void close(const DeviceObjects& device, const Key& key) {
    void* address = nullptr;
    {
      const detail::MutexLock lock(mutex_);
      if (--open_.at(key).users > 0) return;
      address = open_.at(key).address;
    }
    // Outside the lock, since HIP waits here for the work on all the device's streams.
    if (const DeviceScope scope = device.enter(); scope.entered())
      device.calls().ipc_close(address);
    const detail::MutexLock lock(mutex_);
    open_.erase(key);
    closed_.notify_all();
  }

  detail::Mutex mutex_;
  std::condition_variable_any closed_;
  std::map<Key, Entry> open_ RAILIO_GUARDED_BY(mutex_);
};

class PeerMapping final : public GpuMapping {
 public:
  PeerMapping(DeviceObjects device, std::uint64_t bytes)
      : device_(std::move(device)), bytes_(bytes) {}
  PeerMapping(const PeerMapping&) = delete;
  PeerMapping& operator=(const PeerMapping&) = delete;

  ~PeerMapping() override {
    if (opened_ || start_ == nullptr) return;
    const DeviceScope scope = device_.enter();
    if (!scope.entered()) return;
    for (const std::span<std::byte> part : parts_) device_.calls().unmap(part.data(), part.size());
    device_.calls().free_addresses(start_, bytes_);
  }

  std::byte* address() const override { return start_; }

  Status add(const GpuShare& share) override {
    if (share.size == 0 || share.size > bytes_ - mapped_ || opened_) {
      return detail::fail(
          ErrorCode::invalid_argument,
          "an allocation of {} bytes does not fit a mapping with {} of {} bytes left", share.size,
          bytes_ - mapped_, bytes_);
    }
    const DeviceScope scope = device_.enter();
    RAILIO_TRY(scope.entered());
    RAILIO_TRY(share.handle.size() == sizeof(AllocationHandle) ? open_whole(share)
                                                               : add_part(share));
    mapped_ += share.size;
    return {};
  }

 private:
  Status open_whole(const GpuShare& share) {
    AllocationHandle handle{};
    if (share.size != bytes_)
      return detail::fail(ErrorCode::unsupported, "it lies in several separate allocations");
    std::memcpy(&handle, share.handle.data(), sizeof handle);
    RAILIO_TRY_GET(opened, OpenHandles::of_process().open(device_, handle));
    // The peer's size is not trusted, since an out-of-bounds kernel ends all GPU work of the
    // process.
    const auto start = std::bit_cast<std::uintptr_t>(opened.get());
    const auto allocation = device_.vendor().allocation_at(start);
    if (!allocation || allocation->end < start || allocation->end - start < bytes_) {
      return detail::fail(ErrorCode::unsupported, "its IPC handle is not known to cover {} bytes",
                          bytes_);
    }
    opened_ = std::move(opened);
    start_ = static_cast<std::byte*>(opened_.get());
    return {};
  }

  Status add_part(const GpuShare& share) {
    Vendor& vendor = device_.vendor();
    const Calls& calls = vendor.calls();
    if (!calls.has_virtual_memory())
      return detail::fail(ErrorCode::unsupported, "{} here has no virtual memory", vendor.name());
    if (start_ == nullptr) {
      void* reserved = nullptr;
      RAILIO_TRY(vendor.check_and_clear(calls.reserve_addresses(&reserved, bytes_, 0, nullptr, 0),
                                        "reserving addresses"));
      start_ = static_cast<std::byte*>(reserved);
    }
    void* handle = nullptr;
    RAILIO_TRY(
        vendor.check_and_clear(vendor.import_part(&handle, share), "importing virtual memory"));
    const std::span part(start_ + mapped_, share.size);
    const int code = calls.map(part.data(), part.size(), 0, handle, 0);
    // The mapping keeps its own reference.
    calls.release_part(handle);
    RAILIO_TRY(vendor.check_and_clear(code, "mapping virtual memory"));
    parts_.push_back(part);
    if (mapped_ + share.size < bytes_) return {};
    // Access is set on the whole range, since HIP measures a range from the first part of its
    // reservation.
    const Calls::AccessRule rule{.device = device_.number()};
    return vendor.check_and_clear(calls.set_access(start_, bytes_, &rule, 1),
                                  "giving this GPU access to virtual memory");
  }

  const DeviceObjects device_;
  const std::uint64_t bytes_;
  std::byte* start_ = nullptr;
  std::uint64_t mapped_ = 0;
  /// A mapping is either one IPC handle or parts of virtual memory.
  Object opened_;
  std::vector<std::span<std::byte>> parts_;
};

}  // namespace

Result<GpuShare> share_allocation(Vendor& vendor, const void* start) {
  const auto begin = std::bit_cast<std::uintptr_t>(start);
  const auto allocation = vendor.allocation_at(begin);
  if (!allocation || allocation->start != begin || allocation->end <= begin) {
    return detail::fail(ErrorCode::unsupported, "{} does not say where its allocation lies",
                        vendor.name());
  }
  GpuShare share{.size = allocation->end - begin};
  void* const memory = const_cast<void*>(start);
  if (vendor.is_virtual(memory)) {
    if (const Status exported = vendor.export_part(memory, share); !exported) {
      return detail::fail(exported.error().code,
                          "{}; its allocator must make it shareable, as PyTorch's does with "
                          "TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC=1",
                          exported.error().message);
    }
    return share;
  }
  AllocationHandle handle{{}, vendor.id_of(memory)};
  RAILIO_TRY(vendor.check_and_clear(vendor.calls().ipc_export(&handle.ipc, memory),
                                    "getting an IPC handle"));
  detail::append_bytes(share.handle, handle);
  return share;
}

std::unique_ptr<GpuMapping> make_mapping(const DeviceObjects& device, std::uint64_t bytes) {
  return std::make_unique<PeerMapping>(device, bytes);
}

Status enable_access(const DeviceObjects& device, const void* address, std::size_t size) {
  Vendor& vendor = device.vendor();
  const auto begin = std::bit_cast<std::uintptr_t>(address);
  if (const auto allocation = vendor.allocation_at(begin)) {
    if (allocation->device == device.number()) return {};
    if (vendor.is_virtual(std::bit_cast<void*>(allocation->start)))
      return detail::fail(ErrorCode::unsupported, "peer access does not cover virtual memory");
    const int code = vendor.clear_error(vendor.enable_peer_access(allocation->device));
    RAILIO_TRY(vendor.check(code == Calls::peer_access_was_on ? 0 : code, "enabling peer access"));
    if (vendor.is_accessible(begin)) return {};
    return detail::fail(ErrorCode::unsupported, "peer access does not cover memory from a pool");
  }
  for (std::uintptr_t at = begin; at - begin < size;) {
    const std::uintptr_t end = vendor.pinned_until(at);
    if (end <= at) return detail::fail(ErrorCode::unsupported, "the host memory is not pinned");
    at = end;
  }
  return {};
}

}  // namespace railio::gpu
