// The stand-in's entry points, under the names that HIP and CUDA export them by.
#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "backends/gpu/cuda_abi.h"
#include "backends/gpu/hip_abi.h"
#include "backends/gpu/vendor.h"
#include "engine/base/text.h"
#include "tests/backends/gpu/library.h"
#include "topology/numa.h"

namespace railio::test::library {
namespace {

namespace cuda = gpu::cuda;
namespace hip = gpu::hip;

constexpr std::uintptr_t page_bytes = Machine::page_bytes;

int allocate_with_flags(void** memory, std::size_t size, unsigned flags) {
  const Locked m;
  spoil_captures_unless(m.machine, is_relaxed());
  const std::uintptr_t start = m->find_room(size);
  if (start == 0) return out_of_memory;
  m->allocations[start] = {.size = size,
                           .device = m->device(),
                           .id = ++m->last_allocation,
                           .is_uncached = flags == hip::allocate_uncached};
  ++m->counts.objects;
  *memory = std::bit_cast<void*>(start);
  return 0;
}

int free_memory(void* memory) {
  Locked()->free(std::bit_cast<std::uintptr_t>(memory));
  return 0;
}

int host_allocate(void** memory, std::size_t size, unsigned /*flags*/) {
  const Locked m;
  if (size > m->arena_bytes || posix_memalign(memory, page_bytes, size) != 0) return out_of_memory;
  m->pinned[std::bit_cast<std::uintptr_t>(*memory)] = size;
  ++m->counts.objects;
  m->counts.pinning_cpus = topology::allowed_cpus();
  return 0;
}

int host_free(void* memory) {
  const Locked m;
  m->counts.objects -= m->pinned.erase(std::bit_cast<std::uintptr_t>(memory));
  std::free(memory);
  return 0;
}

/// A dma-buf is a file of its length, which starts with the device address of its first byte.
int export_from(std::uintptr_t start, std::size_t size, int* fd) {
  const Locked m;
  if (!m->traits.exports_dmabuf) return not_supported;
  ++m->counts.dmabufs;
  *fd = memfd_create("stand-in-dmabuf", MFD_CLOEXEC);
  const bool made = ftruncate(*fd, static_cast<off_t>(size)) == 0 &&
                    write(*fd, &start, sizeof start) == sizeof start;
  return made ? 0 : invalid_value;
}

int cuda_attribute(int* value, int attribute, int /*device*/) {
  const GpuFlush flush = Machine::get().traits.flush;
  switch (attribute) {
    case cuda::capability_major:
      *value = 9;
      break;
    case cuda::uses_host_page_tables:
      *value = Machine::get().traits.shares_host_page_tables ? 1 : 0;
      break;
    case cuda::rdma_write_ordering:
      *value = flush == GpuFlush::none ? cuda::ordering_for_owner : 0;
      break;
    case cuda::rdma_flush_options:
      *value = flush == GpuFlush::runtime_call ? cuda::flush_option_host : 0;
      break;
    default:
      *value = 0;
  }
  return 0;
}

/// Device memory, or pinned memory with a device of -1. The size is 0 for anything else.
struct Found {
  Found(const Machine& machine, const void* pointer) {
    const auto address = std::bit_cast<std::uintptr_t>(pointer);
    if (const auto* allocation = machine.allocation_at(address)) {
      start = allocation->first;
      size = allocation->second.size;
      device = allocation->second.device;
      id = allocation->second.id;
    } else {
      const auto [begin, end] = machine.pinned_at(address);
      start = begin;
      size = end - begin;
    }
  }

  std::uintptr_t start = 0;
  std::size_t size = 0;
  int device = -1;
  std::uint64_t id = 0;
};

int cuda_pointer_attributes(unsigned count, const int* attributes, void** values, void* pointer) {
  const Locked m;
  const Found found(m.machine, pointer);
  for (unsigned i = 0; found.size > 0 && i < count; ++i) {
    switch (attributes[i]) {
      case cuda::pointer_memory_type:
        *static_cast<unsigned*>(values[i]) =
            found.device < 0 ? cuda::memory_type_host : cuda::memory_type_device;
        break;
      case cuda::pointer_on_device:
        *static_cast<std::uintptr_t*>(values[i]) = std::bit_cast<std::uintptr_t>(pointer);
        break;
      case cuda::pointer_buffer_id:
        *static_cast<std::uint64_t*>(values[i]) = found.id;
        break;
      case cuda::pointer_access_flags:
        *static_cast<unsigned*>(values[i]) = m->reaches(m->device(), found.start, 1) ? 3 : 0;
        break;
      case cuda::pointer_device_ordinal:
        *static_cast<int*>(values[i]) = found.device;
        break;
      case cuda::pointer_mapping_start:
      case cuda::pointer_range_start:
        *static_cast<std::uintptr_t*>(values[i]) = found.start;
        break;
      case cuda::pointer_mapping_size:
      case cuda::pointer_range_size:
        *static_cast<std::size_t*>(values[i]) = found.size;
        break;
      default:
        return invalid_value;
    }
  }
  return 0;
}

int cuda_flush(int /*target*/, int /*scope*/) {
  const Locked m;
  ++m->counts.flush_calls;
  if (m->on_flush) m->on_flush();
  return 0;
}

int hip_pointer_attributes(hip::PointerAttributes* attributes, const void* pointer) {
  const Found found(Locked().machine, pointer);
  if (found.size == 0) return invalid_value;
  attributes->type = found.device < 0 ? hip::memory_type_host : hip::memory_type_device;
  attributes->device = std::max(found.device, 0);
  attributes->device_pointer = const_cast<void*>(pointer);
  return 0;
}

int hip_address_range(void** start, std::size_t* size, void* pointer) {
  const Found found(Locked().machine, pointer);
  *start = std::bit_cast<void*>(found.start);
  return give(size, found.size);
}

// Unlike CUDA, HSA exports the whole allocation, and says where in it the range starts. It does not
// know virtual memory.
int hsa_export(const void* pointer, std::size_t /*size*/, int* fd, std::uint64_t* offset) {
  const auto address = std::bit_cast<std::uintptr_t>(pointer);
  const auto [start, allocation] = *Locked()->allocation_at(address);
  *offset = address - start;
  if (allocation.is_virtual) return invalid_value;
  return export_from(start, (allocation.size + page_bytes - 1) / page_bytes * page_bytes, fd);
}

void* context_of(int device) { return std::bit_cast<void*>(std::intptr_t{device} + 1); }

void note_use_of(int device) {
  Locked()->counts.devices_used |= 1U << static_cast<unsigned>(device);
}

void add_common(Table& t) {
  add(t, {"cuMemAlloc_v2", "hipMalloc"},
      [](void** memory, std::size_t size) { return allocate_with_flags(memory, size, 0); });
  add(t, {"cuMemFree_v2", "hipFree"}, free_memory);
  add(t, {"cuMemHostAlloc", "hipHostMalloc"}, host_allocate);
  add(t, {"cuMemFreeHost", "hipHostFree"}, host_free);
  add(t, {"cuDeviceGetPCIBusId", "hipDeviceGetPCIBusId"}, [](char* text, int length, int device) {
    Machine::get()
        .traits.pci_addresses.at(static_cast<std::size_t>(device))
        .copy(text, static_cast<std::size_t>(length));
    return 0;
  });
  add(t, {"cuDeviceGetCount", "hipGetDeviceCount"},
      [](int* count) { return give(count, Machine::devices); });

  add(t, {"nvrtcCreateProgram", "hiprtcCreateProgram"},
      [](void**, const char*, const char*, int, const char* const*, const char* const*) {
        return 0;
      });
  add(t, {"nvrtcDestroyProgram", "hiprtcDestroyProgram"}, [](void**) { return 0; });
  add(t, {"nvrtcCompileProgram", "hiprtcCompileProgram"}, [](void*, int, const char* const* flags) {
    ++Locked()->counts.compilations;
    const std::string_view target = flags[0];
    return target == "--gpu-architecture=sm_90" || target == "--offload-arch=gfx942"
               ? 0
               : invalid_value;
  });
  add(t,
      {"nvrtcGetProgramLogSize", "hiprtcGetProgramLogSize", "nvrtcGetCUBINSize",
       "hiprtcGetCodeSize"},
      [](void*, std::size_t* size) { return give(size, 1U); });
  add(t, {"nvrtcGetProgramLog", "hiprtcGetProgramLog", "nvrtcGetCUBIN", "hiprtcGetCode"},
      [](void*, char* text) { return give(text, '\0'); });
}

void add_cuda(Table& t) {
  add(t, {"cuInit"}, [](unsigned) { return 0; });
  add(t, {"cuDriverGetVersion"}, [](int* version) { return give(version, 13'000); });
  add(t, {"nvrtcVersion"}, [](int* major, int* minor) { return give(major, 13) + give(minor, 0); });
  add(t, {"cuGetErrorName"},
      [](int, const char** name) { return give(name, "CUDA_ERROR_STAND_IN"); });
  add(t, {"cuDeviceGetAttribute"}, cuda_attribute);
  add(t, {"cuDevicePrimaryCtxRetain"}, [](void** context, int device) {
    if (device < 0 || device >= Machine::devices) return cuda::invalid_device;
    note_use_of(device);
    return give(context, context_of(device));
  });
  add(t, {"cuDevicePrimaryCtxRelease_v2"}, [](int) { return 0; });
  add(t, {"cuCtxPushCurrent_v2"}, [](void* context) {
    Machine::current().push_back(static_cast<int>(std::bit_cast<std::intptr_t>(context) - 1));
    return 0;
  });
  add(t, {"cuCtxPopCurrent_v2"}, [](void**) {
    Machine::current().pop_back();
    return 0;
  });
  add(t, {"cuCtxGetDevice"}, [](int* device) {
    return Machine::current().empty() ? hip::invalid_context
                                      : give(device, Machine::current().back());
  });
  add(t, {"cuStreamGetCtx"}, [](void* handle, void** context) {
    const auto stream = Locked()->stream(handle);
    return stream ? give(context, context_of(stream->device)) : invalid_value;
  });
  add(t, {"cuPointerGetAttributes"}, cuda_pointer_attributes);
  add(t, {"cuPointerSetAttribute"}, [](const void*, int attribute, void*) {
    Locked()->counts.made_synchronous += attribute == cuda::pointer_sync_memops ? 1 : 0;
    return 0;
  });
  add(t, {"cuMemcpyAsync"}, copy_async);
  add(t, {"cuMemGetHandleForAddressRange"},
      [](void* fd, void* pointer, std::size_t size, int, unsigned long long) {
        const auto start = std::bit_cast<std::uintptr_t>(pointer);
        return (start | size) % page_bytes == 0 ? export_from(start, size, static_cast<int*>(fd))
                                                : invalid_value;
      });
  add(t, {"cuFlushGPUDirectRDMAWrites"}, cuda_flush);
}

void add_hip(Table& t) {
  add(t, {"hipGetErrorName"}, [](int) { return "hipErrorStandIn"; });
  add(t, {"hipGetLastError"}, [] { return 0; });
  add(t, {"hipGetDevice"}, [](int* device) { return give(device, Locked()->device()); });
  // Device 0 is current from the start, which the empty stack stands for.
  add(t, {"hipSetDevice"}, [](int device) {
    Machine::current().assign(device == 0 ? 0 : 1, device);
    return 0;
  });
  add(t, {"hipDevicePrimaryCtxGetState"}, [](int device, unsigned*, int* active) {
    return give(active, (Locked()->counts.devices_used >> static_cast<unsigned>(device)) & 1U);
  });
  add(t, {"hipGetDevicePropertiesR0600"}, [](hip::DeviceProperties* properties, int) {
    std::string_view("gfx942").copy(properties->architecture.data(),
                                    properties->architecture.size());
    return 0;
  });
  add(t, {"hipStreamGetDevice"}, [](void* handle, int* device) {
    const Locked m;
    if (std::bit_cast<std::uintptr_t>(handle) == gpu::Calls::legacy_stream) {
      m->violations.emplace_back("HIP would take the legacy stream's handle for an address");
    }
    const auto stream = m->stream(handle);
    return stream ? give(device, stream->device) : invalid_value;
  });
  add(t, {"hipExtMallocWithFlags"}, allocate_with_flags);
  add(t, {"hipPointerGetAttributes"}, hip_pointer_attributes);
  add(t, {"hipPointerGetAttribute"}, [](void* id, int, void* pointer) {
    return give(static_cast<std::uint32_t*>(id),
                static_cast<std::uint32_t>(Found(Locked().machine, pointer).id));
  });
  add(t, {"hipMemGetAddressRange"}, hip_address_range);
  add(t, {"hipMemcpyAsync"}, [](void* to, const void* from, std::size_t size, int, void* stream) {
    return copy_async(to, from, size, stream);
  });
  add(t, {"hsa_amd_portable_export_dmabuf"}, hsa_export);
}

}  // namespace
}  // namespace railio::test::library

namespace railio::test {

void* stand_in_symbol(const char* name) {
  static const library::Table table = [] {
    library::Table made;
    library::add_common(made);
    library::add_cuda(made);
    library::add_hip(made);
    library::add_sharing(made);
    library::add_streams(made);
    return made;
  }();
  const auto found = table.find(std::string_view(name));
  return found == table.end() ? nullptr : found->second;
}

std::optional<std::string> stand_in_file(const std::string& path) {
  const library::Locked m;
  if (path.starts_with("/boot/config-")) return m->traits.kernel_configuration;
  for (int device = 0; m->traits.has_sysfs && device < Machine::devices; ++device) {
    const std::string address = detail::lowered(m->traits.pci_addresses.at(device));
    if (path != "/sys/bus/pci/devices/" + address + "/mem_info_gtt_used") continue;
    std::size_t bytes = (12 << 20) + std::exchange(m->held_by_others, 0);
    for (const auto& [start, allocation] : m->allocations) {
      if (allocation.device == device && allocation.is_evicted) bytes += allocation.size;
    }
    return std::to_string(bytes) + "\n";
  }
  return std::nullopt;
}

}  // namespace railio::test
