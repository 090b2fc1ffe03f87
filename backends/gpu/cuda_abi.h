#pragma once

#include <cstddef>

#include "backends/library.h"

/// What railio uses of CUDA's driver API beyond gpu::Calls, declared here so that a build needs no
/// toolkit. tests/backends/gpu/declarations.cpp checks it against cuda.h.
namespace railio::gpu::cuda {

inline constexpr int invalid_device = 101;

inline constexpr int pointer_memory_type = 2;
inline constexpr int pointer_on_device = 3;
inline constexpr int pointer_sync_memops = 6;
inline constexpr int pointer_buffer_id = 7;
inline constexpr int pointer_device_ordinal = 9;
inline constexpr int pointer_range_start = 11;
inline constexpr int pointer_range_size = 12;
inline constexpr int pointer_access_flags = 16;
inline constexpr int pointer_mapping_size = 18;
inline constexpr int pointer_mapping_start = 19;
inline constexpr unsigned memory_type_host = 1;
inline constexpr unsigned memory_type_device = 2;

inline constexpr int capability_major = 75;
inline constexpr int capability_minor = 76;
inline constexpr int uses_host_page_tables = 100;
inline constexpr int rdma_flush_options = 117;
inline constexpr int rdma_write_ordering = 118;
inline constexpr int flush_option_host = 1;
inline constexpr int ordering_for_owner = 100;
inline constexpr int flush_current_context = 0;
inline constexpr int flush_to_owner = 100;
inline constexpr int handle_type_dmabuf = 1;
inline constexpr int handle_type_fabric = 8;
inline constexpr std::size_t fabric_handle_bytes = 64;
inline constexpr unsigned access_read_only = 1;

using detail::Call;

struct OwnCalls {
  detail::Binder& library;

  Call<int(unsigned flags)> init = library.require("cuInit");
  Call<int(int code, const char** name)> error_name = library.require("cuGetErrorName");
  Call<int(int* count)> device_count = library.require("cuDeviceGetCount");
  Call<int(int* value, int attribute, int device)> device_attribute =
      library.require("cuDeviceGetAttribute");
  Call<int(void** context, int device)> retain_context =
      library.require("cuDevicePrimaryCtxRetain");
  Call<int(int device)> release_context = library.require("cuDevicePrimaryCtxRelease_v2");
  Call<int(void* context)> push_context = library.require("cuCtxPushCurrent_v2");
  Call<int(void** context)> pop_context = library.require("cuCtxPopCurrent_v2");
  Call<int(int* device)> context_device = library.require("cuCtxGetDevice");
  Call<int(void* stream, void** context)> stream_context = library.require("cuStreamGetCtx");
  Call<int(unsigned count, int* attributes, void** values, void* pointer)> pointer_attributes =
      library.require("cuPointerGetAttributes");
  Call<int(const void* value, int attribute, void* pointer)> set_pointer_attribute =
      library.require("cuPointerSetAttribute");
  Call<int(void* to, const void* from, std::size_t size, void* stream)> copy_async =
      library.require("cuMemcpyAsync");
  Call<int(void* context, unsigned flags)> enable_peer_access =
      library.require("cuCtxEnablePeerAccess");
  // Older drivers lack these.
  Call<int(void** part, void* address)> retain_part = library.find("cuMemRetainAllocationHandle");
  Call<int(void* shareable, void* part, int type, unsigned long long flags)> export_part =
      library.find("cuMemExportToShareableHandle");
  Call<int(void* handle, void* pointer, std::size_t size, int type, unsigned long long flags)>
      export_range = library.find("cuMemGetHandleForAddressRange");
  Call<int(int target, int scope)> flush_writes = library.find("cuFlushGPUDirectRDMAWrites");
};

}  // namespace railio::gpu::cuda
