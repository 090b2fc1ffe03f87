#include <bit>
#include <map>

#include "backends/gpu/cuda_abi.h"
#include "backends/gpu/vendor.h"
#include "engine/base/mutex.h"

namespace railio::gpu {
namespace {

/// Works in each device's primary context, which is the one that the CUDA runtime uses.
class Cuda final : public Vendor {
 public:
  Cuda(const detail::Symbols& driver, KernelCompiler& compiler) : Vendor(driver, false, compiler) {}
  ~Cuda() override {
    for (const auto& [device, context] : contexts_) api_.release_context(device);
  }

  GpuTraits traits() const override { return {.blocks = 16, .gather_rate = 200'000'000'000}; }

  Result<int> device_count() override {
    int count = 0;
    RAILIO_TRY(check(api_.init(0), "cuInit"));
    RAILIO_TRY(check(api_.device_count(&count), "cuDeviceGetCount"));
    return count;
  }

  // No cuInit here: a process that has not called it has no device memory, and may want to fork.
  std::optional<Allocation> allocation_at(std::uintptr_t address) override {
    if (pointer_attribute<unsigned>(cuda::pointer_memory_type, address) != cuda::memory_type_device)
      return std::nullopt;
    auto [start, end] = range_at(address);
    // For virtual memory that range is the reservation, which may have holes. Older drivers cannot
    // report the mapped part.
    const auto [mapped_start, mapped_end] =
        range_at(address, cuda::pointer_mapping_start, cuda::pointer_mapping_size);
    if (mapped_end > address) {
      start = std::max(start, mapped_start);
      end = std::min(end, mapped_end);
    }
    return Allocation{pointer_attribute<int>(cuda::pointer_device_ordinal, address), start, end};
  }

  // The result is ignored, since virtual memory refuses the attribute.
  void make_copies_synchronous(std::uintptr_t address) override {
    const unsigned on = 1;
    api_.set_pointer_attribute(&on, cuda::pointer_sync_memops, std::bit_cast<void*>(address));
  }

  std::optional<int> device_of(void* stream) override {
    void* context = nullptr;
    if (api_.stream_context(stream, &context) != 0 || api_.push_context(context) != 0)
      return std::nullopt;
    const std::optional<CurrentDevice> current = current_device();
    api_.pop_context(&context);
    return current ? std::optional(current->device) : std::nullopt;
  }

  std::optional<CurrentDevice> current_device() override {
    int device = 0;
    return api_.context_device(&device) == 0 ? std::optional(CurrentDevice{device}) : std::nullopt;
  }

  Result<int> enter(int device) override {
    RAILIO_TRY_GET(context, context_of(device));
    RAILIO_TRY(check(api_.push_context(context), "cuCtxPushCurrent"));
    return 0;
  }

  void leave(int /*previous*/) override {
    void* context = nullptr;
    api_.pop_context(&context);
  }

  // A NIC's access goes through the one cache that all the GPU's work shares.
  int allocate_uncached(void** memory, std::size_t size) override {
    return calls().allocate(memory, size);
  }

  int copy_async(void* to, const void* from, std::size_t size, void* stream) override {
    return api_.copy_async(to, from, size, stream);
  }

  std::uintptr_t pinned_until(std::uintptr_t address) override {
    const bool is_writable_pinned =
        pointer_attribute<unsigned>(cuda::pointer_memory_type, address) == cuda::memory_type_host &&
        pointer_attribute<std::uintptr_t>(cuda::pointer_on_device, address) == address &&
        pointer_attribute<unsigned>(cuda::pointer_access_flags, address) != cuda::access_read_only;
    return is_writable_pinned ? range_at(address).second : 0;
  }

  int enable_peer_access(int peer) override {
    const Result<void*> context = context_of(peer);
    return context ? api_.enable_peer_access(*context, 0) : cuda::invalid_device;
  }

  // Memory from a pool, as cudaMallocAsync gives it, has rights of its own.
  bool is_accessible(std::uintptr_t address) override {
    return pointer_attribute<unsigned>(cuda::pointer_access_flags, address) != 0;
  }

  std::uint64_t id_of(void* start) override {
    return pointer_attribute<std::uint64_t>(cuda::pointer_buffer_id,
                                            std::bit_cast<std::uintptr_t>(start));
  }

  bool is_virtual(void* start) override {
    void* part = nullptr;
    if (api_.export_part == nullptr || calls().release_part == nullptr ||
        api_.retain_part == nullptr || api_.retain_part(&part, start) != 0) {
      return false;
    }
    calls().release_part(part);
    return true;
  }

  // The allocator has chosen between a descriptor and a fabric handle, so both are tried.
  Status export_part(void* start, GpuShare& share) override {
    void* part = nullptr;
    RAILIO_TRY(check(api_.retain_part(&part, start), "cuMemRetainAllocationHandle"));
    int code = api_.export_part(&share.fd, part, Calls::handle_type_fd, 0);
    if (code != 0) {
      share.fd = -1;
      share.handle.resize(cuda::fabric_handle_bytes);
      code = api_.export_part(share.handle.data(), part, cuda::handle_type_fabric, 0);
    }
    calls().release_part(part);
    return check(code, "exporting virtual memory");
  }

  int import_part(void** part, const GpuShare& share) override {
    if (share.fd >= 0) {
      return calls().import_part(part, std::bit_cast<void*>(std::intptr_t{share.fd}),
                                 Calls::handle_type_fd);
    }
    Bytes handle = share.handle;
    handle.resize(cuda::fabric_handle_bytes);
    return calls().import_part(part, handle.data(), cuda::handle_type_fabric);
  }

  Result<std::string> target_of(int device) override {
    return fmt::format("sm_{}{}", attribute(cuda::capability_major, device),
                       attribute(cuda::capability_minor, device));
  }

  // The range itself is exported, not the allocation around it: virtual memory, as PyTorch's
  // expandable segments use it, has many allocations under one tensor.
  Result<DmaBuf> export_dmabuf(std::uintptr_t address, std::size_t size) override {
    if (api_.export_range == nullptr)
      return detail::fail(ErrorCode::unsupported, "the CUDA driver is too old to export a dma-buf");
    DmaBuf exported{.size = size};
    RAILIO_TRY(check(api_.export_range(&exported.fd, std::bit_cast<void*>(address), size,
                                       cuda::handle_type_dmabuf, 0),
                     "cuMemGetHandleForAddressRange"));
    return exported;
  }

  Result<std::uint64_t> host_memory_used(int /*device*/) override {
    return detail::fail(ErrorCode::unsupported, "CUDA keeps device memory on the device");
  }

  Result<GpuFlush> flush_needed(int device) override {
    // On Grace, a write can reach the GPU by PCIe and its completion by NVLink, so the GPU's own
    // ordering does not cover it. NCCL flushes there too.
    if (attribute(cuda::uses_host_page_tables, device) != 0) return GpuFlush::nic_read;
    if (attribute(cuda::rdma_write_ordering, device) >= cuda::ordering_for_owner)
      return GpuFlush::none;
    const bool has_call =
        api_.flush_writes != nullptr &&
        (attribute(cuda::rdma_flush_options, device) & cuda::flush_option_host) != 0;
    return has_call ? GpuFlush::runtime_call : GpuFlush::nic_read;
  }

  Status flush_writes() override {
    if (api_.flush_writes == nullptr)
      return detail::fail(ErrorCode::unsupported, "the CUDA driver has no call to flush writes");
    return check(api_.flush_writes(cuda::flush_current_context, cuda::flush_to_owner),
                 "cuFlushGPUDirectRDMAWrites");
  }

 private:
  std::string_view error_name(int code) const override {
    const char* text = nullptr;
    return api_.error_name(code, &text) == 0 && text != nullptr ? text : "an unknown error";
  }

  Result<void*> context_of(int device) {
    const detail::MutexLock lock(mutex_);
    if (!contexts_.contains(device)) {
      void* context = nullptr;
      RAILIO_TRY(check(api_.init(0), "cuInit"));
      RAILIO_TRY(check(api_.retain_context(&context, device), "cuDevicePrimaryCtxRetain"));
      contexts_[device] = context;
    }
    return contexts_[device];
  }

  std::pair<std::uintptr_t, std::uintptr_t> range_at(
      std::uintptr_t address, int start_attribute = cuda::pointer_range_start,
      int size_attribute = cuda::pointer_range_size) const {
    const auto start = pointer_attribute<std::uintptr_t>(start_attribute, address);
    return {start, start + pointer_attribute<std::size_t>(size_attribute, address)};
  }

  /// These two return 0 for an attribute that the driver does not know.
  template <class T>
  T pointer_attribute(int which, std::uintptr_t address) const {
    T value = 0;
    void* place = &value;
    const int code = api_.pointer_attributes(1, &which, &place, std::bit_cast<void*>(address));
    return code == 0 ? value : 0;
  }

  int attribute(int which, int device) const {
    int value = 0;
    return api_.device_attribute(&value, which, device) == 0 ? value : 0;
  }

  const cuda::OwnCalls api_{library_};
  detail::Mutex mutex_;
  std::map<int, void*> contexts_ RAILIO_GUARDED_BY(mutex_);
};

}  // namespace

Result<std::shared_ptr<Vendor>> make_cuda(const detail::Symbols& driver, KernelCompiler& compiler) {
  auto vendor = std::make_shared<Cuda>(driver, compiler);
  RAILIO_TRY(vendor->calls().library.check("the CUDA driver"));
  return vendor;
}

}  // namespace railio::gpu
