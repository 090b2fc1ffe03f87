#include "tests/backends/gpu/stand_in.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <stdexcept>

#include "backends/gpu/runtimes.h"
#include "tests/backends/gpu/machine.h"

namespace railio::test {
namespace {

Machine*& instance() {
  static Machine* machine = nullptr;
  return machine;
}

std::unique_lock<std::mutex> lock() { return std::unique_lock(Machine::get().mutex); }

}  // namespace

Machine::Machine(StandInGpu::Traits chosen)
    : traits(std::move(chosen)), file(memfd_create("stand-in-gpu", MFD_CLOEXEC)) {
  if (ftruncate(file, static_cast<off_t>(arena_bytes)) != 0)
    throw std::runtime_error("no memory for the stand-in GPU");
  device_base =
      std::bit_cast<std::uintptr_t>(mmap(nullptr, arena_bytes, PROT_NONE, MAP_SHARED, file, 0));
  backing = static_cast<std::byte*>(
      mmap(nullptr, arena_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  for (int number = 0; number < devices; ++number)
    default_streams.at(number) = add_stream(number, 0);
}

Machine::~Machine() {
  munmap(std::bit_cast<void*>(device_base), arena_bytes);
  munmap(backing, arena_bytes);
  close(file);
}

Machine& Machine::get() { return *instance(); }

std::vector<int>& Machine::current() {
  thread_local std::vector<int> stack;
  return stack;
}

int Machine::device() {
  if (!current().empty()) return current().back();
  if (traits.vendor == "cuda") violations.emplace_back("a call was made with no current context");
  return 0;
}

std::shared_ptr<Machine::Stream> Machine::stream(void* handle) {
  if (std::bit_cast<std::uintptr_t>(handle) <= gpu::Calls::per_thread_stream) {
    handle = default_streams.at(device());
  }
  const auto found = streams.find(handle);
  if (found != streams.end()) counts.devices_used |= 1U << unsigned(found->second->device);
  return found != streams.end() ? found->second : nullptr;
}

void* Machine::add_stream(int on, int priority) {
  const auto made = std::make_shared<Stream>(Stream{{}, on, priority});
  streams[made.get()] = made;
  return made.get();
}

bool Machine::advance(Stream& stream) {
  if (stream.work.empty() || !stream.work.front()()) return false;
  stream.work.pop_front();
  return true;
}

std::byte* Machine::resolve(std::uintptr_t address) const {
  return address - device_base < arena_bytes ? backing + (address - device_base) : nullptr;
}

std::byte* Machine::reach(const void* address) const {
  std::byte* on_device = resolve(std::bit_cast<std::uintptr_t>(address));
  return on_device != nullptr ? on_device : static_cast<std::byte*>(const_cast<void*>(address));
}

const std::pair<const std::uintptr_t, Machine::Allocation>* Machine::allocation_at(
    std::uintptr_t address) const {
  auto found = allocations.upper_bound(address);
  if (found == allocations.begin()) return nullptr;
  --found;
  return address < found->first + found->second.size ? &*found : nullptr;
}

std::pair<std::uintptr_t, std::uintptr_t> Machine::pinned_at(std::uintptr_t address) const {
  auto found = pinned.upper_bound(address);
  if (found == pinned.begin()) return {};
  --found;
  if (address >= found->first + found->second) return {};
  return {found->first, found->first + found->second};
}

bool Machine::reaches(int from, std::uintptr_t start, std::size_t size) const {
  if (resolve(start) == nullptr) return pinned_at(start).second >= start + size;
  for (std::uintptr_t at = start; at < start + size;) {
    const auto* found = allocation_at(at);
    if (found == nullptr) return false;
    const auto& [begin, allocation] = *found;
    if (allocation.device != from &&
        (allocation.is_virtual || allocation.origin || traits.allocates_from_pools ||
         !peers.contains({from, allocation.device}))) {
      return false;
    }
    at = begin + allocation.size;
  }
  return true;
}

std::uintptr_t Machine::find_room(std::size_t size) const {
  std::map<std::uintptr_t, std::size_t> taken = reserved;
  for (const auto& [address, allocation] : allocations) taken.emplace(address, allocation.size);
  std::uintptr_t start = device_base;
  for (const auto& [address, bytes] : taken) {
    if (start + size + page_bytes <= address) break;
    start = std::max(start, (address + bytes) / page_bytes * page_bytes + 2 * page_bytes);
  }
  return size <= arena_bytes && start + size <= device_base + arena_bytes ? start : 0;
}

void Machine::free(std::uintptr_t start) {
  for (const auto& [address, allocation] : allocations) {
    const auto& origin = allocation.origin;
    if (!traits.may_free_mapped_memory && origin && origin->pid == getpid() &&
        origin->offset == start - device_base) {
      violations.emplace_back("memory was freed while it was mapped");
    }
  }
  counts.objects -= allocations.erase(start);
}

StandInGpu::StandInGpu(Traits traits)
    : compiler_(traits.vendor == "hip" ? gpu::hiprtc : gpu::nvrtc,
                [present = traits.has_compiler]() -> Result<detail::Symbols> {
                  if (!present)
                    return detail::fail(ErrorCode::unsupported, "the compiler is missing");
                  return stand_in_symbol;
                }) {
  vendor_ = (traits.vendor == "hip" ? gpu::make_hip(stand_in_symbol, compiler_, stand_in_file)
                                    : gpu::make_cuda(stand_in_symbol, compiler_))
                .value();
  instance() = new Machine(std::move(traits));
  runtime_ = gpu::make_runtime(vendor_);
}

StandInGpu::~StandInGpu() {
  runtime_.reset();
  vendor_.reset();
  delete std::exchange(instance(), nullptr);
}

void* StandInGpu::make_stream() {
  const auto guard = lock();
  return Machine::get().add_stream(0, 0);
}

void* StandInGpu::default_stream(int device) { return Machine::get().default_streams.at(device); }

void* StandInGpu::record_event(void* stream) {
  const auto guard = lock();
  Machine& machine = Machine::get();
  auto event = std::make_unique<Machine::Event>();
  event->stream = machine.stream(stream);
  *event->fired = false;
  event->stream->work.emplace_back([fired = event->fired] { return *fired = true; });
  void* const handle = event.get();
  machine.events[handle] = std::move(event);
  return handle;
}

std::function<void()> StandInGpu::block(void* stream) {
  const auto guard = lock();
  auto released = std::make_shared<std::atomic<bool>>(false);
  Machine::get().stream(stream)->work.emplace_back([released] { return released->load(); });
  return [released] { *released = true; };
}

std::shared_ptr<void> StandInGpu::allocate_virtual(int device, std::size_t parts,
                                                   std::size_t part_bytes) {
  const auto guard = lock();
  Machine& machine = Machine::get();
  const std::uintptr_t start = machine.find_room(parts * part_bytes);
  for (std::size_t part = 0; part < parts; ++part, ++machine.counts.objects) {
    machine.allocations[start + part * part_bytes] = {part_bytes, device, true};
  }
  return {std::bit_cast<void*>(start), [=](void*) {
            const auto again = lock();
            for (std::size_t part = 0; part < parts; ++part)
              Machine::get().free(start + part * part_bytes);
          }};
}

int StandInGpu::current_device() {
  return Machine::current().empty() ? -1 : Machine::current().back();
}

std::byte* StandInGpu::resolve(std::uintptr_t address) { return Machine::get().resolve(address); }

std::uintptr_t StandInGpu::dmabuf_start(int fd) {
  std::uintptr_t start = 0;
  return pread(fd, &start, sizeof start, 0) == sizeof start ? start : 0;
}

// CUDA's flush takes the two locks in the other order, and these concern only HIP.
void StandInGpu::pin_dmabuf(std::uintptr_t address) {
  Machine& machine = Machine::get();
  if (machine.traits.vendor != "hip") return;
  const auto guard = lock();
  machine.allocations.at(machine.allocation_at(address)->first).is_evicted = true;
}

bool StandInGpu::is_cached(std::uintptr_t address) {
  if (Machine::get().traits.vendor != "hip") return false;
  const auto guard = lock();
  return !Machine::get().allocation_at(address)->second.is_uncached;
}

bool StandInGpu::is_evicted(const void* address) {
  const auto guard = lock();
  return Machine::get().allocation_at(std::bit_cast<std::uintptr_t>(address))->second.is_evicted;
}

void StandInGpu::hold_closes(bool held) {
  const auto guard = lock();
  Machine::get().closes_held = held;
}

void StandInGpu::refuse_queries(int count) {
  const auto guard = lock();
  Machine::get().refused_queries = count;
}

void StandInGpu::on_flush(std::function<void()> action) {
  const auto guard = lock();
  Machine::get().on_flush = std::move(action);
}

void StandInGpu::fail_next_launch(int count) {
  const auto guard = lock();
  Machine::get().failing_launches = count;
}

void StandInGpu::hold_kernels(bool held) {
  const auto guard = lock();
  Machine::get().kernels_held = held;
}

StandInGpu::Counts StandInGpu::counts() {
  const auto guard = lock();
  return Machine::get().counts;
}

std::vector<std::string> StandInGpu::violations() {
  const auto guard = lock();
  return Machine::get().violations;
}

}  // namespace railio::test
