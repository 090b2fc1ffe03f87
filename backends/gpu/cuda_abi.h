#pragma once

#include <cstddef>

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

struct OwnCalls {
  int (*init)(unsigned flags) = nullptr;
  int (*error_name)(int code, const char** name) = nullptr;
  int (*device_count)(int* count) = nullptr;
  int (*device_attribute)(int* value, int attribute, int device) = nullptr;
  int (*retain_context)(void** context, int device) = nullptr;
  int (*release_context)(int device) = nullptr;
  int (*push_context)(void* context) = nullptr;
  int (*pop_context)(void** context) = nullptr;
  int (*context_device)(int* device) = nullptr;
  int (*stream_context)(void* stream, void** context) = nullptr;
  int (*pointer_attributes)(unsigned count, int* attributes, void** values,
                            void* pointer) = nullptr;
  int (*set_pointer_attribute)(const void* value, int attribute, void* pointer) = nullptr;
  int (*copy_async)(void* to, const void* from, std::size_t size, void* stream) = nullptr;
  int (*enable_peer_access)(void* context, unsigned flags) = nullptr;
  // Older drivers lack these.
  int (*retain_part)(void** part, void* address) = nullptr;
  int (*export_part)(void* shareable, void* part, int type, unsigned long long flags) = nullptr;
  int (*export_range)(void* handle, void* pointer, std::size_t size, int type,
                      unsigned long long flags) = nullptr;
  int (*flush_writes)(int target, int scope) = nullptr;
};

}  // namespace railio::gpu::cuda
