// Compiles only if railio's declarations of HIP and CUDA agree with the vendors' own headers. It is
// built for each whose headers are at hand, and never run.
#include <cstddef>
#include <type_traits>

#include "backends/gpu/cuda_abi.h"
#include "backends/gpu/hip_abi.h"
#include "backends/gpu/vendor.h"

#if defined(CHECK_CUDA)
#include <cuda.h>
#elif defined(CHECK_HIP)
#include <hip/hip_runtime_api.h>
#include <hsa/hsa_ext_amd.h>
#endif

namespace railio::gpu {

/// Handles, enumerations and addresses pass as any scalar of their size does.
template <class A, class B>
constexpr bool passes_as() {
  if constexpr (std::is_pointer_v<A> && std::is_pointer_v<B>) {
    using To = std::remove_pointer_t<A>;
    using Other = std::remove_pointer_t<B>;
    if constexpr (std::is_scalar_v<To> && std::is_scalar_v<Other>)
      return sizeof(To) == sizeof(Other);
  }
  return sizeof(A) == sizeof(B);
}

template <class Ours, class Theirs>
constexpr bool same_call = false;

template <class R, class... Ours, class S, class... Theirs>
  requires(sizeof...(Ours) == sizeof...(Theirs))
constexpr bool same_call<R (*)(Ours...), S (*)(Theirs...)> =
    sizeof(R) == sizeof(S) && (passes_as<Ours, Theirs>() && ...);

#define SAME(ours, theirs) static_assert(same_call<decltype(ours), decltype(&(theirs))>)

#if defined(CHECK_CUDA)
SAME(Calls::stream_create, cuStreamCreateWithPriority);
SAME(Calls::stream_destroy, cuStreamDestroy_v2);
SAME(Calls::stream_synchronize, cuStreamSynchronize);
SAME(Calls::stream_wait_event, cuStreamWaitEvent);
SAME(Calls::stream_is_capturing, cuStreamIsCapturing);
SAME(Calls::event_create, cuEventCreate);
SAME(Calls::event_destroy, cuEventDestroy_v2);
SAME(Calls::event_record, cuEventRecord);
SAME(Calls::event_query, cuEventQuery);
SAME(Calls::module_load, cuModuleLoadData);
SAME(Calls::module_unload, cuModuleUnload);
SAME(Calls::module_function, cuModuleGetFunction);
SAME(Calls::launch, cuLaunchKernel);
SAME(Calls::allocate, cuMemAlloc_v2);
SAME(Calls::free, cuMemFree_v2);
SAME(Calls::host_allocate, cuMemHostAlloc);
SAME(Calls::host_free, cuMemFreeHost);
SAME(Calls::exchange_capture_mode, cuThreadExchangeStreamCaptureMode);
SAME(cuda::OwnCalls::init, cuInit);
SAME(Calls::pci_address, cuDeviceGetPCIBusId);
SAME(cuda::OwnCalls::error_name, cuGetErrorName);
SAME(cuda::OwnCalls::device_count, cuDeviceGetCount);
SAME(cuda::OwnCalls::device_attribute, cuDeviceGetAttribute);
SAME(cuda::OwnCalls::retain_context, cuDevicePrimaryCtxRetain);
SAME(cuda::OwnCalls::release_context, cuDevicePrimaryCtxRelease_v2);
SAME(cuda::OwnCalls::push_context, cuCtxPushCurrent_v2);
SAME(cuda::OwnCalls::pop_context, cuCtxPopCurrent_v2);
SAME(cuda::OwnCalls::context_device, cuCtxGetDevice);
SAME(cuda::OwnCalls::stream_context, cuStreamGetCtx);
SAME(cuda::OwnCalls::pointer_attributes, cuPointerGetAttributes);
SAME(cuda::OwnCalls::set_pointer_attribute, cuPointerSetAttribute);
SAME(cuda::OwnCalls::copy_async, cuMemcpyAsync);
SAME(cuda::OwnCalls::export_range, cuMemGetHandleForAddressRange);
SAME(cuda::OwnCalls::flush_writes, cuFlushGPUDirectRDMAWrites);
SAME(Calls::ipc_export, cuIpcGetMemHandle);
SAME(Calls::ipc_open, cuIpcOpenMemHandle_v2);
SAME(Calls::ipc_close, cuIpcCloseMemHandle);
SAME(cuda::OwnCalls::retain_part, cuMemRetainAllocationHandle);
SAME(Calls::release_part, cuMemRelease);
SAME(cuda::OwnCalls::export_part, cuMemExportToShareableHandle);
SAME(Calls::import_part, cuMemImportFromShareableHandle);
SAME(Calls::reserve_addresses, cuMemAddressReserve);
SAME(Calls::free_addresses, cuMemAddressFree);
SAME(Calls::map, cuMemMap);
SAME(Calls::unmap, cuMemUnmap);
SAME(Calls::set_access, cuMemSetAccess);
SAME(cuda::OwnCalls::enable_peer_access, cuCtxEnablePeerAccess);
static_assert(Calls::peer_access_was_on == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
static_assert(Calls::ipc_lazy_peer_access == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
static_assert(Calls::handle_type_fd == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
static_assert(sizeof(Calls::AccessRule) == sizeof(CUmemAccessDesc) &&
              Calls::AccessRule().location_type == CU_MEM_LOCATION_TYPE_DEVICE &&
              Calls::AccessRule().rights == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
static_assert(cuda::pointer_buffer_id == CU_POINTER_ATTRIBUTE_BUFFER_ID);
static_assert(cuda::pointer_access_flags == CU_POINTER_ATTRIBUTE_ACCESS_FLAGS &&
              cuda::access_read_only == CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READ);
static_assert(cuda::handle_type_fabric == CU_MEM_HANDLE_TYPE_FABRIC &&
              cuda::fabric_handle_bytes == sizeof(CUmemFabricHandle));
static_assert(cuda::invalid_device == CUDA_ERROR_INVALID_DEVICE);
static_assert(cuda::pointer_on_device == CU_POINTER_ATTRIBUTE_DEVICE_POINTER);
static_assert(cuda::memory_type_host == CU_MEMORYTYPE_HOST);
static_assert(Calls::not_ready == CUDA_ERROR_NOT_READY);
static_assert(Calls::stream_non_blocking == CU_STREAM_NON_BLOCKING);
static_assert(Calls::event_without_timing == CU_EVENT_DISABLE_TIMING);
static_assert(Calls::host_portable_and_mapped ==
              (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
static_assert(Calls::capture_mode_relaxed == CU_STREAM_CAPTURE_MODE_RELAXED);
static_assert(cuda::pointer_memory_type == CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
static_assert(cuda::pointer_device_ordinal == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
static_assert(cuda::pointer_range_start == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR);
static_assert(cuda::pointer_range_size == CU_POINTER_ATTRIBUTE_RANGE_SIZE);
static_assert(cuda::pointer_sync_memops == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
static_assert(cuda::pointer_mapping_start == CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR);
static_assert(cuda::pointer_mapping_size == CU_POINTER_ATTRIBUTE_MAPPING_SIZE);
static_assert(cuda::memory_type_device == CU_MEMORYTYPE_DEVICE);
static_assert(cuda::capability_major == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
static_assert(cuda::capability_minor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
static_assert(cuda::uses_host_page_tables ==
              CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES);
static_assert(cuda::rdma_flush_options == CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS);
static_assert(cuda::rdma_write_ordering == CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING);
static_assert(cuda::flush_option_host == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST);
static_assert(cuda::ordering_for_owner == CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER);
static_assert(cuda::flush_current_context == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX);
static_assert(cuda::flush_to_owner == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER);
static_assert(cuda::handle_type_dmabuf == CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD);
#elif defined(CHECK_HIP)
SAME(Calls::stream_create, hipStreamCreateWithPriority);
SAME(Calls::stream_destroy, hipStreamDestroy);
SAME(Calls::stream_synchronize, hipStreamSynchronize);
SAME(Calls::stream_wait_event, hipStreamWaitEvent);
SAME(Calls::stream_is_capturing, hipStreamIsCapturing);
SAME(Calls::event_create, hipEventCreateWithFlags);
SAME(Calls::event_destroy, hipEventDestroy);
SAME(Calls::event_record, hipEventRecord);
SAME(Calls::event_query, hipEventQuery);
SAME(Calls::module_load, hipModuleLoadData);
SAME(Calls::module_unload, hipModuleUnload);
SAME(Calls::module_function, hipModuleGetFunction);
SAME(Calls::launch, hipModuleLaunchKernel);
SAME(Calls::allocate, hipMalloc);
SAME(Calls::free, hipFree);
SAME(Calls::host_allocate, hipHostMalloc);
SAME(Calls::host_free, hipHostFree);
SAME(Calls::exchange_capture_mode, hipThreadExchangeStreamCaptureMode);
SAME(hip::OwnCalls::error_name, hipGetErrorName);
SAME(Calls::pci_address, hipDeviceGetPCIBusId);
SAME(hip::OwnCalls::take_last_error, hipGetLastError);
SAME(hip::OwnCalls::device_count, hipGetDeviceCount);
SAME(hip::OwnCalls::get_device, hipGetDevice);
SAME(hip::OwnCalls::set_device, hipSetDevice);
SAME(hip::OwnCalls::context_state, hipDevicePrimaryCtxGetState);
SAME(hip::OwnCalls::device_properties, hipGetDevicePropertiesR0600);
SAME(hip::OwnCalls::stream_device, hipStreamGetDevice);
SAME(hip::OwnCalls::pointer_attributes, hipPointerGetAttributes);
SAME(hip::OwnCalls::address_range, hipMemGetAddressRange);
SAME(hip::OwnCalls::copy_async, hipMemcpyAsync);
SAME(hip::OwnCalls::export_dmabuf, hsa_amd_portable_export_dmabuf);
SAME(Calls::ipc_export, hipIpcGetMemHandle);
SAME(Calls::ipc_open, hipIpcOpenMemHandle);
SAME(Calls::ipc_close, hipIpcCloseMemHandle);
SAME(hip::OwnCalls::retain_part, hsa_amd_vmem_retain_alloc_handle);
SAME(hip::OwnCalls::release_part, hsa_amd_vmem_handle_release);
SAME(hip::OwnCalls::pointer_attribute, hipPointerGetAttribute);
static_assert(hip::pointer_buffer_id == HIP_POINTER_ATTRIBUTE_BUFFER_ID);
SAME(Calls::release_part, hipMemRelease);
SAME(hip::OwnCalls::export_part, hsa_amd_vmem_export_shareable_handle);
SAME(Calls::import_part, hipMemImportFromShareableHandle);
SAME(Calls::reserve_addresses, hipMemAddressReserve);
SAME(Calls::free_addresses, hipMemAddressFree);
SAME(Calls::map, hipMemMap);
SAME(Calls::unmap, hipMemUnmap);
SAME(Calls::set_access, hipMemSetAccess);
SAME(hip::OwnCalls::enable_peer_access, hipDeviceEnablePeerAccess);
SAME(hip::OwnCalls::runtime_version, hipRuntimeGetVersion);
static_assert(Calls::peer_access_was_on == hipErrorPeerAccessAlreadyEnabled);
static_assert(Calls::ipc_lazy_peer_access == hipIpcMemLazyEnablePeerAccess);
static_assert(Calls::handle_type_fd == hipMemHandleTypePosixFileDescriptor);
static_assert(sizeof(Calls::AccessRule) == sizeof(hipMemAccessDesc) &&
              Calls::AccessRule().location_type == hipMemLocationTypeDevice &&
              Calls::AccessRule().rights == hipMemAccessFlagsProtReadWrite);
static_assert(hip::memory_type_host == hipMemoryTypeHost);
static_assert(offsetof(hip::PointerAttributes, device_pointer) ==
              offsetof(hipPointerAttribute_t, devicePointer));
SAME(hip::OwnCalls::allocate_with_flags, hipExtMallocWithFlags);
static_assert(hip::allocate_uncached == hipDeviceMallocUncached);
static_assert(hip::invalid_context == hipErrorInvalidContext &&
              hip::capture_unsupported == hipErrorStreamCaptureUnsupported);
static_assert(hip::version(HIP_VERSION_MAJOR, HIP_VERSION_MINOR) ==
              HIP_VERSION - HIP_VERSION_PATCH);
static_assert(Calls::not_ready == hipErrorNotReady && hip::no_device == hipErrorNoDevice);
static_assert(Calls::stream_non_blocking == hipStreamNonBlocking);
static_assert(Calls::event_without_timing == hipEventDisableTiming);
static_assert(Calls::host_portable_and_mapped == (hipHostMallocPortable | hipHostMallocMapped));
static_assert(Calls::capture_mode_relaxed == hipStreamCaptureModeRelaxed);
static_assert(hip::memory_type_device == hipMemoryTypeDevice &&
              hip::copy_either_way == hipMemcpyDefault);
static_assert(sizeof(hip::PointerAttributes) == sizeof(hipPointerAttribute_t));
static_assert(offsetof(hip::PointerAttributes, type) == offsetof(hipPointerAttribute_t, type));
static_assert(offsetof(hip::PointerAttributes, device) == offsetof(hipPointerAttribute_t, device));
static_assert(sizeof(hip::DeviceProperties) == sizeof(hipDeviceProp_tR0600));
static_assert(offsetof(hip::DeviceProperties, architecture) ==
              offsetof(hipDeviceProp_tR0600, gcnArchName));
#endif

}  // namespace railio::gpu
