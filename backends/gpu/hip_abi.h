#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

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

struct OwnCalls {
  const char* (*error_name)(int code) = nullptr;
  int (*take_last_error)() = nullptr;
  int (*device_count)(int* count) = nullptr;
  int (*get_device)(int* device) = nullptr;
  int (*set_device)(int device) = nullptr;
  int (*context_state)(int device, unsigned* flags, int* active) = nullptr;
  int (*device_properties)(DeviceProperties* properties, int device) = nullptr;
  int (*stream_device)(void* stream, int* device) = nullptr;
  int (*pointer_attributes)(PointerAttributes* attributes, const void* pointer) = nullptr;
  int (*address_range)(void** start, std::size_t* size, void* pointer) = nullptr;
  int (*copy_async)(void* to, const void* from, std::size_t size, int kind, void* stream) = nullptr;
  int (*enable_peer_access)(int device, unsigned flags) = nullptr;
  int (*pointer_attribute)(void* value, int attribute, void* pointer) = nullptr;
  int (*runtime_version)(int* version) = nullptr;
  int (*allocate_with_flags)(void** memory, std::size_t size, unsigned flags) = nullptr;
  // From the HSA runtime under HIP. They may be missing.
  int (*retain_part)(void** part, void* address) = nullptr;
  int (*release_part)(void* part) = nullptr;
  int (*export_part)(int* fd, void* part, std::uint64_t flags) = nullptr;
  int (*export_dmabuf)(const void* pointer, std::size_t size, int* fd,
                       std::uint64_t* offset) = nullptr;
};

}  // namespace railio::gpu::hip
