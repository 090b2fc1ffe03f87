#include <sys/utsname.h>

#include <bit>
#include <mutex>

#include "backends/gpu/hip_abi.h"
#include "backends/gpu/vendor.h"
#include "engine/base/text.h"

namespace railio::gpu {
namespace {

/// Without these options, amdgpu serves a NIC's dma-buf by moving the memory to the host. A
/// container seldom sees the configuration, so the RDMA backend also tries it out.
Status check_kernel_configuration(const ReadFile& read_file) {
  utsname system{};
  uname(&system);
  const std::string path = fmt::format("/boot/config-{}", system.release);
  const std::string configuration = read_file(path).value_or("");
  // Later kernels have dropped the first option, and always have its effect.
  for (const char* option : {"CONFIG_DMABUF_MOVE_NOTIFY", "CONFIG_PCI_P2PDMA"}) {
    if (configuration.find(fmt::format("# {} is not set", option)) == std::string::npos) continue;
    return detail::fail(ErrorCode::unsupported,
                        "this kernel lacks {}, so a dma-buf would move the memory to the host",
                        option);
  }
  return {};
}

class Hip final : public Vendor {
 public:
  Hip(const detail::Symbols& runtime, KernelCompiler& compiler, ReadFile read_file)
      : Vendor(runtime, true, compiler), read_file_(std::move(read_file)) {}

  // A block moves less than on CUDA, and twice as many take about the same share of the device.
  GpuTraits traits() const override {
    return {.blocks = 32, .gather_rate = 100'000'000'000, .dmabuf_may_evict = true};
  }

  int clear_error(int code) const override {
    if (code != 0) api_.take_last_error();
    return code;
  }

  Result<int> device_count() override {
    int count = 0;
    const int code = clear_error(api_.device_count(&count));
    if (code == hip::no_device) return 0;
    RAILIO_TRY(check(code, "hipGetDeviceCount"));
    return count;
  }

  std::optional<Allocation> allocation_at(std::uintptr_t address) override {
    void* const pointer = std::bit_cast<void*>(address);
    hip::PointerAttributes attributes{};
    if (clear_error(api_.pointer_attributes(&attributes, pointer)) != 0 ||
        attributes.type != hip::memory_type_device) {
      return std::nullopt;
    }
    return range_at(pointer, attributes.device);
  }

  std::optional<int> device_of(void* stream) override {
    int device = 0;
    return clear_error(api_.stream_device(stream, &device)) == 0 ? std::optional(device)
                                                                 : std::nullopt;
  }

  // HIP reports device 0 for a thread that has set none, so 0 counts only if its context is active.
  std::optional<CurrentDevice> current_device() override {
    CurrentDevice current;
    if (clear_error(api_.get_device(&current.device)) != 0) return std::nullopt;
    if (current.device != 0) return current;
    const auto is_active = [this](int device) {
      unsigned flags = 0;
      int active = 0;
      return clear_error(api_.context_state(device, &flags, &active)) == 0 && active != 0;
    };
    if (!is_active(0)) return std::nullopt;
    for (int other = device_count().value_or(0) - 1; other > 0 && current.is_certain; --other)
      current.is_certain = !is_active(other);
    return current;
  }

  // ROCm 7.2.1 has the fix, but reports the same version as 7.2.0.
  bool queries_disturb_captures() override {
    return version() >= hip::version(7, 0) && version() < hip::version(7, 3);
  }

  // ROCm 7.0 to 7.2 refuse a query while another thread captures a graph.
  bool is_pending(int code) const override {
    return code == Calls::not_ready || clear_error(code) == hip::capture_unsupported;
  }

  Result<int> enter(int device) override {
    int previous = 0;
    RAILIO_TRY(check(api_.get_device(&previous), "hipGetDevice"));
    RAILIO_TRY(check(api_.set_device(device), "hipSetDevice"));
    return previous;
  }

  void leave(int previous) override { api_.set_device(previous); }

  int allocate_uncached(void** memory, std::size_t size) override {
    return api_.allocate_with_flags(memory, size, hip::allocate_uncached);
  }

  int copy_async(void* to, const void* from, std::size_t size, void* stream) override {
    return api_.copy_async(to, from, size, hip::copy_either_way, stream);
  }

  std::uintptr_t pinned_until(std::uintptr_t address) override {
    void* const pointer = std::bit_cast<void*>(address);
    hip::PointerAttributes attributes{};
    const bool pinned = clear_error(api_.pointer_attributes(&attributes, pointer)) == 0 &&
                        attributes.type == hip::memory_type_host &&
                        attributes.device_pointer == pointer;
    return pinned ? range_at(pointer, attributes.device).end : 0;
  }

  int enable_peer_access(int peer) override { return api_.enable_peer_access(peer, 0); }

  std::uint64_t id_of(void* start) override {
    std::uint64_t id = 0;
    return clear_error(api_.pointer_attribute(&id, hip::pointer_buffer_id, start)) == 0 ? id : 0;
  }

  // These two ask HSA. In ROCm 6 and early 7, hipMemRetainAllocationHandle crashes on ordinary
  // memory, and takes no reference that could be released.
  bool is_virtual(void* start) override {
    void* part = nullptr;
    const bool has_calls = api_.retain_part && api_.release_part && api_.export_part;
    if (!has_calls || api_.retain_part(&part, start) != 0) return false;
    api_.release_part(part);
    return true;
  }

  Status export_part(void* start, GpuShare& share) override {
    void* part = nullptr;
    int code = api_.retain_part(&part, start);
    if (code == 0) {
      code = api_.export_part(&share.fd, part, 0);
      api_.release_part(part);
    }
    if (code == 0) return {};
    return detail::fail(ErrorCode::device, "hsa: exporting virtual memory failed with {:#x}", code);
  }

  // Before ROCm 7.1 HIP takes the descriptor's address, and from then on its number.
  int import_part(void** part, const GpuShare& share) override {
    int fd = share.fd;
    return calls().import_part(
        part, version() < hip::version(7, 1) ? &fd : std::bit_cast<void*>(std::intptr_t{fd}),
        Calls::handle_type_fd);
  }

  std::string_view ipc_hint(int code) const override {
    if (code != hip::invalid_context) return {};
    return "; HIP refuses memory of a process that has the same PID as this one, as two "
           "containers' often do: run both in one PID namespace";
  }

  Result<std::string> target_of(int device) override {
    hip::DeviceProperties properties{};
    RAILIO_TRY(check(api_.device_properties(&properties, device), "hipGetDeviceProperties"));
    properties.architecture.back() = '\0';
    return properties.architecture.data();
  }

  // A dma-buf holds one whole allocation, or one whole part of virtual memory.
  // hipMemGetHandleForAddressRange does not say so, drops the offset, and leaks the part.
  Result<DmaBuf> export_dmabuf(std::uintptr_t address, std::size_t size) override {
    std::call_once(kernel_checked_, [this] { kernel_ = check_kernel_configuration(read_file_); });
    RAILIO_TRY(kernel_);
    const Allocation part = range_at(std::bit_cast<void*>(address), 0);
    if (part.end > address && is_virtual(std::bit_cast<void*>(part.start))) {
      GpuShare share;
      RAILIO_TRY(export_part(std::bit_cast<void*>(part.start), share));
      return DmaBuf{share.fd, address - part.start, std::min(size, part.end - address)};
    }
    if (api_.export_dmabuf == nullptr)
      return detail::fail(ErrorCode::unsupported, "the HSA runtime is too old to export a dma-buf");
    DmaBuf exported{.size = size};
    const int code =
        api_.export_dmabuf(std::bit_cast<void*>(address), size, &exported.fd, &exported.offset);
    if (code == 0) return exported;
    return detail::fail(ErrorCode::device, "hsa_amd_portable_export_dmabuf failed with {:#x}",
                        code);
  }

  Result<std::uint64_t> host_memory_used(int device) override {
    RAILIO_TRY_GET(address, pci_address(device));
    // A partition of a GPU goes by a PCI function that the bus does not have.
    const std::string path = fmt::format("/sys/bus/pci/devices/{}.0/mem_info_gtt_used",
                                         detail::lowered(address.substr(0, address.rfind('.'))));
    if (const auto bytes = detail::read_size(read_file_(path).value_or(""))) return *bytes;
    return detail::fail(ErrorCode::unsupported, "{} cannot be read", path);
  }

  // HIP has no attribute that promises order, and no call to flush.
  Result<GpuFlush> flush_needed(int /*device*/) override { return GpuFlush::nic_read; }
  Status flush_writes() override {
    return detail::fail(ErrorCode::unsupported, "HIP has no call to flush writes");
  }

 private:
  std::string_view error_name(int code) const override { return api_.error_name(code); }

  int version() const {
    int number = 0;
    return clear_error(api_.runtime_version(&number)) == 0 ? number : 0;
  }

  Allocation range_at(void* pointer, int device) const {
    void* start = nullptr;
    std::size_t size = 0;
    if (clear_error(api_.address_range(&start, &size, pointer)) != 0) return {device};
    const auto begin = std::bit_cast<std::uintptr_t>(start);
    return {device, begin, begin + size};
  }

  const hip::OwnCalls api_{library_};
  const ReadFile read_file_;
  std::once_flag kernel_checked_;
  Status kernel_;
};

}  // namespace

Result<std::shared_ptr<Vendor>> make_hip(const detail::Symbols& runtime, KernelCompiler& compiler,
                                         ReadFile read_file) {
  auto vendor = std::make_shared<Hip>(runtime, compiler, std::move(read_file));
  RAILIO_TRY(vendor->calls().library.check("the HIP runtime"));
  return vendor;
}

}  // namespace railio::gpu
