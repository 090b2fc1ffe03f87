#include <array>
#include <bit>
#include <map>
#include <mutex>

#include "backends/gpu/cuda_abi.h"
#include "backends/gpu/vendor.h"

namespace railio::gpu {
namespace {

/// Works in each device's primary context, which is the one that the CUDA runtime uses.
class Cuda final : public Vendor {
 public:
  using Vendor::Vendor;
  Cuda(const Cuda&) = delete;
  Cuda& operator=(const Cuda&) = delete;
  ~Cuda() override {
    for (const auto& [device, context] : contexts_) own_.release_context(device);
  }

  Status bind(const detail::Symbols& driver) {
    detail::Binder bind(driver);
    Calls& calls = unbound_calls();
    bind(calls.stream_create, "cuStreamCreateWithPriority");
    bind(calls.stream_destroy, "cuStreamDestroy_v2");
    bind(calls.stream_synchronize, "cuStreamSynchronize");
    bind(calls.stream_wait_event, "cuStreamWaitEvent");
    bind(calls.stream_is_capturing, "cuStreamIsCapturing");
    bind(calls.event_create, "cuEventCreate");
    bind(calls.event_destroy, "cuEventDestroy_v2");
    bind(calls.event_record, "cuEventRecord");
    bind(calls.event_query, "cuEventQuery");
    bind(calls.module_load, "cuModuleLoadData");
    bind(calls.module_unload, "cuModuleUnload");
    bind(calls.module_function, "cuModuleGetFunction");
    bind(calls.launch, "cuLaunchKernel");
    bind(calls.allocate, "cuMemAlloc_v2");
    bind(calls.free, "cuMemFree_v2");
    bind(calls.host_allocate, "cuMemHostAlloc");
    bind(calls.host_free, "cuMemFreeHost");
    bind(calls.exchange_capture_mode, "cuThreadExchangeStreamCaptureMode");
    bind(calls.pci_address, "cuDeviceGetPCIBusId");
    bind(calls.ipc_export, "cuIpcGetMemHandle");
    bind(calls.ipc_open, "cuIpcOpenMemHandle_v2");
    bind(calls.ipc_close, "cuIpcCloseMemHandle");
    bind_virtual_memory(bind, "cu");
    bind(own_.enable_peer_access, "cuCtxEnablePeerAccess");
    bind(own_.init, "cuInit");
    bind(own_.error_name, "cuGetErrorName");
    bind(own_.device_count, "cuDeviceGetCount");
    bind(own_.device_attribute, "cuDeviceGetAttribute");
    bind(own_.retain_context, "cuDevicePrimaryCtxRetain");
    bind(own_.release_context, "cuDevicePrimaryCtxRelease_v2");
    bind(own_.push_context, "cuCtxPushCurrent_v2");
    bind(own_.pop_context, "cuCtxPopCurrent_v2");
    bind(own_.context_device, "cuCtxGetDevice");
    bind(own_.stream_context, "cuStreamGetCtx");
    bind(own_.pointer_attributes, "cuPointerGetAttributes");
    bind(own_.set_pointer_attribute, "cuPointerSetAttribute");
    bind(own_.copy_async, "cuMemcpyAsync");
    bind.optional(own_.retain_part, "cuMemRetainAllocationHandle");
    bind.optional(own_.export_part, "cuMemExportToShareableHandle");
    bind.optional(own_.export_range, "cuMemGetHandleForAddressRange");
    bind.optional(own_.flush_writes, "cuFlushGPUDirectRDMAWrites");
    return bind.check("the CUDA driver");
  }

  std::string_view name() const override { return "cuda"; }
  GpuTraits traits() const override { return {.blocks = 16, .gather_rate = 200'000'000'000}; }

  Result<int> device_count() override {
    int count = 0;
    RAILIO_TRY(check(own_.init(0), "cuInit"));
    RAILIO_TRY(check(own_.device_count(&count), "cuDeviceGetCount"));
    return count;
  }

  // It does not call cuInit: a process that has not has no device memory, and may want to fork.
  std::optional<Allocation> allocation_at(std::uintptr_t address) override {
    unsigned type = 0;
    int device = 0;
    std::uintptr_t start = 0;
    std::size_t size = 0;
    std::array attributes = {cuda::pointer_memory_type, cuda::pointer_device_ordinal,
                             cuda::pointer_range_start, cuda::pointer_range_size};
    std::array<void*, 4> values = {&type, &device, &start, &size};
    const int code = own_.pointer_attributes(attributes.size(), attributes.data(), values.data(),
                                             std::bit_cast<void*>(address));
    if (code != 0 || type != cuda::memory_type_device) return std::nullopt;
    Allocation allocation{device, start, start + size};
    // For virtual memory that range is what is reserved, and it may have holes. Older drivers fail
    // this.
    attributes = {0, 0, cuda::pointer_mapping_start, cuda::pointer_mapping_size};
    if (own_.pointer_attributes(2, &attributes[2], &values[2], std::bit_cast<void*>(address)) ==
            0 &&
        start + size > address) {
      allocation.start = std::max(allocation.start, start);
      allocation.end = std::min(allocation.end, start + size);
    }
    return allocation;
  }

  // Virtual memory refuses this.
  void make_copies_synchronous(std::uintptr_t address) override {
    const unsigned on = 1;
    own_.set_pointer_attribute(&on, cuda::pointer_sync_memops, std::bit_cast<void*>(address));
  }

  std::optional<int> device_of(void* stream) override {
    void* context = nullptr;
    if (own_.stream_context(stream, &context) != 0 || own_.push_context(context) != 0) {
      return std::nullopt;
    }
    const std::optional<Choice> choice = chosen_device();
    own_.pop_context(&context);
    return choice ? std::optional(choice->device) : std::nullopt;
  }

  std::optional<Choice> chosen_device() override {
    int device = 0;
    return own_.context_device(&device) == 0 ? std::optional(Choice{device}) : std::nullopt;
  }

  Result<int> enter(int device) override {
    const Result<void*> context = context_of(device);
    RAILIO_TRY(context);
    RAILIO_TRY(check(own_.push_context(*context), "cuCtxPushCurrent"));
    return 0;
  }

  void leave(int /*previous*/) override {
    void* context = nullptr;
    own_.pop_context(&context);
  }

  // A NIC's access goes through the one cache that all the GPU's work shares.
  int allocate_uncached(void** memory, std::size_t size) override {
    return calls().allocate(memory, size);
  }

  int copy_async(void* to, const void* from, std::size_t size, void* stream) override {
    return own_.copy_async(to, from, size, stream);
  }

  std::uintptr_t pinned_until(std::uintptr_t address) override {
    unsigned type = 0;
    std::uintptr_t on_device = 0;
    std::uintptr_t start = 0;
    std::size_t size = 0;
    std::array attributes = {cuda::pointer_memory_type, cuda::pointer_on_device,
                             cuda::pointer_range_start, cuda::pointer_range_size};
    std::array<void*, 4> values = {&type, &on_device, &start, &size};
    const int code = own_.pointer_attributes(attributes.size(), attributes.data(), values.data(),
                                             std::bit_cast<void*>(address));
    if (code != 0 || type != cuda::memory_type_host || on_device != address) return 0;
    const auto access = pointer_attribute<unsigned>(cuda::pointer_access_flags, address);
    return access == cuda::access_read_only ? 0 : start + size;
  }

  int enable_peer_access(int peer) override {
    const Result<void*> context = context_of(peer);
    return context ? own_.enable_peer_access(*context, 0) : cuda::invalid_device;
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
    if (own_.export_part == nullptr || calls().release_part == nullptr ||
        own_.retain_part == nullptr || own_.retain_part(&part, start) != 0) {
      return false;
    }
    calls().release_part(part);
    return true;
  }

  // Its allocator has chosen which kind of handle it has.
  Status export_part(void* start, GpuShare& share) override {
    void* part = nullptr;
    RAILIO_TRY(check(own_.retain_part(&part, start), "cuMemRetainAllocationHandle"));
    int code = own_.export_part(&share.fd, part, Calls::handle_type_fd, 0);
    if (code != 0) {
      share.fd = -1;
      share.handle.resize(cuda::fabric_handle_bytes);
      code = own_.export_part(share.handle.data(), part, cuda::handle_type_fabric, 0);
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
    if (own_.export_range == nullptr) {
      return detail::fail(ErrorCode::unsupported, "the CUDA driver is too old to export one");
    }
    DmaBuf exported{.size = size};
    RAILIO_TRY(check(own_.export_range(&exported.fd, std::bit_cast<void*>(address), size,
                                       cuda::handle_type_dmabuf, 0),
                     "cuMemGetHandleForAddressRange"));
    return exported;
  }

  Result<std::uint64_t> host_memory_used(int /*device*/) override {
    return detail::fail(ErrorCode::unsupported, "CUDA keeps device memory on the device");
  }

  Result<GpuFlush> flush_needed(int device) override {
    if (attribute(cuda::rdma_write_ordering, device) >= cuda::ordering_for_owner)
      return GpuFlush::none;
    const bool has_call =
        own_.flush_writes != nullptr &&
        (attribute(cuda::rdma_flush_options, device) & cuda::flush_option_host) != 0;
    return has_call ? GpuFlush::runtime_call : GpuFlush::nic_read;
  }

  Status flush_writes() override {
    if (own_.flush_writes == nullptr) {
      return detail::fail(ErrorCode::unsupported, "the CUDA driver has no call to flush writes");
    }
    return check(own_.flush_writes(cuda::flush_current_context, cuda::flush_to_owner),
                 "cuFlushGPUDirectRDMAWrites");
  }

 private:
  std::string_view error_name(int code) const override {
    const char* text = nullptr;
    return own_.error_name(code, &text) == 0 && text != nullptr ? text : "an unknown error";
  }

  Result<void*> context_of(int device) {
    const std::lock_guard lock(mutex_);
    if (!contexts_.contains(device)) {
      void* context = nullptr;
      RAILIO_TRY(check(own_.init(0), "cuInit"));
      RAILIO_TRY(check(own_.retain_context(&context, device), "cuDevicePrimaryCtxRetain"));
      contexts_[device] = context;
    }
    return contexts_[device];
  }

  /// These give 0 for one that the driver does not know.
  template <class T>
  T pointer_attribute(int which, std::uintptr_t address) const {
    T value = 0;
    void* place = &value;
    return own_.pointer_attributes(1, &which, &place, std::bit_cast<void*>(address)) == 0 ? value
                                                                                          : 0;
  }

  int attribute(int which, int device) const {
    int value = 0;
    return own_.device_attribute(&value, which, device) == 0 ? value : 0;
  }

  cuda::OwnCalls own_;
  std::mutex mutex_;
  std::map<int, void*> contexts_;
};

}  // namespace

Result<std::shared_ptr<Vendor>> make_cuda(const detail::Symbols& driver, KernelCompiler& compiler) {
  auto vendor = std::make_shared<Cuda>(compiler);
  RAILIO_TRY(vendor->bind(driver));
  return vendor;
}

}  // namespace railio::gpu
