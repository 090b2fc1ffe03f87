// Memory between stand-ins, in one process or several. A handle says where an allocation lies in
// its machine's file, and opening it lays that part of the file over some of the opener's own.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <cstring>
#include <thread>

#include "backends/gpu/hip_abi.h"
#include "backends/gpu/vendor.h"
#include "tests/backends/gpu/library.h"

namespace railio::test::library {
namespace {

using gpu::Calls;
using Origin = Machine::Origin;

constexpr int peer_access_unsupported = 217;

Origin origin_of(const Machine& machine, std::uintptr_t start) {
  const Machine::Allocation& allocation = machine.allocations.at(start);
  if (allocation.origin) return *allocation.origin;
  return {start,           getpid(),         machine.file, start - machine.device_base,
          allocation.size, allocation.device};
}

int lay_over(Machine& machine, std::uintptr_t start, const Origin& origin) {
  if (origin.device != machine.device() && !machine.traits.peer_access) {
    return peer_access_unsupported;
  }
  const std::string path = fmt::format("/proc/{}/fd/{}", origin.pid, origin.file);
  const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (file < 0) return invalid_value;
  std::ignore = mmap(machine.resolve(start), origin.size, PROT_READ | PROT_WRITE,
                     MAP_SHARED | MAP_FIXED, file, static_cast<off_t>(origin.offset));
  close(file);
  machine.allocations[start] = {.size = origin.size, .device = machine.device(), .origin = origin};
  ++machine.counts.objects;
  ++machine.counts.imports;
  return 0;
}

int take_off(void* memory) {
  const Locked m;
  const auto start = std::bit_cast<std::uintptr_t>(memory);
  const auto found = m->allocations.find(start);
  if (found == m->allocations.end() || !found->second.origin) return invalid_value;
  std::ignore = mmap(m->resolve(start), found->second.size, PROT_READ | PROT_WRITE,
                     MAP_SHARED | MAP_FIXED, m->file, static_cast<off_t>(start - m->device_base));
  m->allocations.erase(found);
  --m->counts.objects;
  return 0;
}

int ipc_export(Calls::IpcHandle* handle, void* memory) {
  const Locked m;
  const auto* found = m->allocation_at(std::bit_cast<std::uintptr_t>(memory));
  if (found == nullptr || found->second.is_virtual || found->second.origin) return invalid_value;
  const Origin origin = origin_of(m.machine, found->first);
  *handle = {};
  std::memcpy(handle, &origin, sizeof origin);
  return 0;
}

int ipc_close(void* memory) {
  for (bool first = true, held = true; held; first = false, std::this_thread::yield()) {
    const Locked m;
    held = m->closes_held;
    m->counts.closing += (first ? 1 : 0) - (held ? 0 : 1);
  }
  return take_off(memory);
}

int ipc_open(void** memory, Calls::IpcHandle handle, unsigned /*flags*/) {
  const Locked m;
  Origin origin;
  std::memcpy(static_cast<void*>(&origin), &handle, sizeof origin);
  if (m->traits.refuses_handles_of_own_pid && origin.pid == getpid())
    return gpu::hip::invalid_context;
  for (const auto& [start, allocation] : m->allocations) {
    if (allocation.origin == origin && allocation.device == m->device()) return invalid_value;
  }
  const std::uintptr_t start = m->find_room(origin.size);
  if (start == 0) return out_of_memory;
  *memory = std::bit_cast<void*>(start);
  return lay_over(m.machine, start, origin);
}

int retain_part(void** part, void* address) {
  const Locked m;
  const auto* found = m->allocation_at(std::bit_cast<std::uintptr_t>(address));
  if (found == nullptr || !found->second.is_virtual) return invalid_value;
  // HSA knows a part only by its start.
  if (m->traits.vendor == "hip" && found->first != std::bit_cast<std::uintptr_t>(address)) {
    return invalid_value;
  }
  ++m->counts.objects;
  return give(part, new Origin(origin_of(m.machine, found->first)));
}

/// Its memory is never used again.
int create_part(void** part, std::size_t size, const void* /*properties*/,
                unsigned long long /*flags*/) {
  const Locked m;
  const std::uintptr_t start = m->find_room(size);
  if (start == 0) return out_of_memory;
  m->reserved[start] = size;
  ++m->counts.objects;
  return give(part,
              new Origin{start, getpid(), m->file, start - m->device_base, size, m->device()});
}

int release_part(void* part) {
  --Locked()->counts.objects;
  delete static_cast<Origin*>(part);
  return 0;
}

int export_part(void* fd, void* part, int type, unsigned long long /*flags*/) {
  if (type != Machine::get().traits.virtual_handles) return not_supported;
  if (type != Calls::handle_type_fd)
    return give(static_cast<Origin*>(fd), *static_cast<Origin*>(part));
  const int file = *static_cast<int*>(fd) = memfd_create("stand-in-part", MFD_CLOEXEC);
  const bool made = ftruncate(file, static_cast<off_t>(static_cast<Origin*>(part)->size)) == 0 &&
                    write(file, part, sizeof(Origin)) == sizeof(Origin);
  return made ? 0 : invalid_value;
}

int import_part(void** part, void* fd, int type) {
  const Locked m;
  if (type != Calls::handle_type_fd) {
    ++m->counts.objects;
    return give(part, new Origin(*static_cast<Origin*>(fd)));
  }
  const bool by_address = m->traits.vendor == "hip" && m->traits.hip_version < 70'100'000;
  const int file = by_address ? *static_cast<int*>(fd) : static_cast<int>(std::bit_cast<long>(fd));
  Origin origin;
  if (pread(file, &origin, sizeof origin, 0) != sizeof origin) return invalid_value;
  ++m->counts.objects;
  return give(part, new Origin(origin));
}

int reserve_addresses(void** start, std::size_t size, std::size_t /*alignment*/, void* /*wish*/,
                      unsigned long long /*flags*/) {
  const Locked m;
  const std::uintptr_t found = m->find_room(size);
  if (found == 0) return out_of_memory;
  m->reserved[found] = size;
  ++m->counts.objects;
  return give(start, std::bit_cast<void*>(found));
}

int free_addresses(void* start, std::size_t /*size*/) {
  const Locked m;
  m->counts.objects -= m->reserved.erase(std::bit_cast<std::uintptr_t>(start));
  return 0;
}

int map_part(void* memory, std::size_t size, std::size_t /*offset*/, void* part,
             unsigned long long /*flags*/) {
  const Locked m;
  const auto start = std::bit_cast<std::uintptr_t>(memory);
  const Origin& origin = *static_cast<Origin*>(part);
  if (size != origin.size) return not_supported;
  if (const int code = lay_over(m.machine, start, origin); code != 0) return code;
  Machine::Allocation& allocation = m->allocations.at(start);
  allocation.is_virtual = true;
  // Until it is given access.
  allocation.device = -1;
  return 0;
}

int set_access(void* memory, std::size_t size, const Calls::AccessRule* rule,
               std::size_t /*count*/) {
  const Locked m;
  const auto start = std::bit_cast<std::uintptr_t>(memory);
  // As HIP has it.
  if (!m->reserved.contains(start)) return invalid_value;
  for (std::uintptr_t at = start; at < start + size; at += m->allocations.at(at).size) {
    m->allocations.at(at).device = rule->device;
  }
  return 0;
}

int enable_peer_access(int peer) {
  const Locked m;
  if (!m->traits.peer_access) return peer_access_unsupported;
  return m->peers.emplace(m->device(), peer).second ? 0 : Calls::peer_access_was_on;
}

}  // namespace

void add_sharing(Table& t) {
  add(t, {"cuIpcGetMemHandle", "hipIpcGetMemHandle"}, ipc_export);
  add(t, {"cuIpcOpenMemHandle_v2", "hipIpcOpenMemHandle"}, ipc_open);
  add(t, {"cuIpcCloseMemHandle", "hipIpcCloseMemHandle"}, ipc_close);
  add(t, {"cuMemCreate", "hipMemCreate"}, create_part);
  add(t, {"cuMemRetainAllocationHandle", "hsa_amd_vmem_retain_alloc_handle"}, retain_part);
  add(t, {"cuMemRelease", "hipMemRelease", "hsa_amd_vmem_handle_release"}, release_part);
  add(t, {"cuMemExportToShareableHandle"}, export_part);
  add(t, {"hsa_amd_vmem_export_shareable_handle"}, [](int* fd, void* part, std::uint64_t) {
    return export_part(fd, part, Calls::handle_type_fd, 0);
  });
  add(t, {"cuMemImportFromShareableHandle", "hipMemImportFromShareableHandle"}, import_part);
  add(t, {"cuMemAddressReserve", "hipMemAddressReserve"}, reserve_addresses);
  add(t, {"cuMemAddressFree", "hipMemAddressFree"}, free_addresses);
  add(t, {"cuMemMap", "hipMemMap"}, map_part);
  add(t, {"cuMemUnmap", "hipMemUnmap"}, [](void* memory, std::size_t) { return take_off(memory); });
  add(t, {"cuMemSetAccess", "hipMemSetAccess"}, set_access);
  add(t, {"cuCtxEnablePeerAccess"}, [](void* context, unsigned) {
    return enable_peer_access(static_cast<int>(std::bit_cast<std::intptr_t>(context) - 1));
  });
  add(t, {"hipDeviceEnablePeerAccess"},
      [](int peer, unsigned) { return enable_peer_access(peer); });
  add(t, {"hipRuntimeGetVersion"},
      [](int* version) { return give(version, Machine::get().traits.hip_version); });
}

}  // namespace railio::test::library
