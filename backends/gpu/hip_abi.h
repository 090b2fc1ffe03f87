#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "backends/library.h"

/// What railio uses of HIP beyond gpu::Calls, as ROCm 6 and later have it. ROCm 5 numbers memory
/// types differently, and is refused. tests/backends/gpu/declarations.cpp checks this against HIP's
/// headers.
namespace railio::gpu::hip {

inline constexpr int memory_type_host = 1;
inline constexpr int memory_type_device = 2;
inline constexpr int pointer_buffer_id = 7;
inline constexpr int copy_either_way = 4;
inline constexpr int no_device = 100;
inline constexpr int invalid_context = 201;
inline constexpr int capture_unsupported = 900;
inline constexpr unsigned allocate_uncached = 3;

/// As hipRuntimeGetVersion() counts. Its last five digits are a build's, and not a patch release's.
constexpr int version(int major, int minor) { return major * 10'000'000 + minor * 100'000; }

struct PointerAttributes {
  int type;
  int device;
  void* device_pointer;
  void* host_pointer;
  int is_managed;
  unsigned allocation_flags;
};

/// hipDeviceProp_tR0600, of which one field matters.
struct alignas(8) DeviceProperties {
  std::array<char, 1160> before;
  std::array<char, 256> architecture;
  std::array<char, 56> after;
};

using detail::Call;

struct OwnCalls {
  detail::Binder& library;

  Call<const char*(int code)> error_name = library.require("hipGetErrorName");
  Call<int()> take_last_error = library.require("hipGetLastError");
  Call<int(int* count)> device_count = library.require("hipGetDeviceCount");
  Call<int(int* device)> get_device = library.require("hipGetDevice");
  Call<int(int device)> set_device = library.require("hipSetDevice");
  Call<int(int device, unsigned* flags, int* active)> context_state =
      library.require("hipDevicePrimaryCtxGetState");
  // Only ROCm 6 and later have this name, so it also keeps out the older ABI.
  Call<int(DeviceProperties* properties, int device)> device_properties =
      library.require("hipGetDevicePropertiesR0600");
  Call<int(void* stream, int* device)> stream_device = library.require("hipStreamGetDevice");
  Call<int(PointerAttributes* attributes, const void* pointer)> pointer_attributes =
      library.require("hipPointerGetAttributes");
  Call<int(void** start, std::size_t* size, void* pointer)> address_range =
      library.require("hipMemGetAddressRange");
  Call<int(void* to, const void* from, std::size_t size, int kind, void* stream)> copy_async =
      library.require("hipMemcpyAsync");
  Call<int(int device, unsigned flags)> enable_peer_access =
      library.require("hipDeviceEnablePeerAccess");
  Call<int(void* value, int attribute, void* pointer)> pointer_attribute =
      library.require("hipPointerGetAttribute");
  Call<int(int* version)> runtime_version = library.require("hipRuntimeGetVersion");
  Call<int(void** memory, std::size_t size, unsigned flags)> allocate_with_flags =
      library.require("hipExtMallocWithFlags");
  // From the HSA runtime under HIP. They may be missing.
  Call<int(void** part, void* address)> retain_part =
      library.find("hsa_amd_vmem_retain_alloc_handle");
  Call<int(void* part)> release_part = library.find("hsa_amd_vmem_handle_release");
  Call<int(int* fd, void* part, std::uint64_t flags)> export_part =
      library.find("hsa_amd_vmem_export_shareable_handle");
  Call<int(const void* pointer, std::size_t size, int* fd, std::uint64_t* offset)> export_dmabuf =
      library.find("hsa_amd_portable_export_dmabuf");
};

}  // namespace railio::gpu::hip
