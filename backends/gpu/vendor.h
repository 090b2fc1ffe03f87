#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "backends/gpu/kernels.h"
#include "backends/library.h"
#include "engine/base/errors.h"
#include "railio/gpu.h"
#include "railio/types.h"

namespace railio::gpu {

using detail::Call;

/// The calls that HIP and CUDA's driver API have in the same form. Each returns 0 for success.
/// tests/backends/gpu/declarations.cpp checks these types and numbers against the vendors' headers.
struct Calls {
  static constexpr int not_ready = 600;
  static constexpr unsigned stream_non_blocking = 1;
  static constexpr unsigned event_without_timing = 2;
  static constexpr unsigned host_portable_and_mapped = 3;
  static constexpr int capture_mode_relaxed = 2;
  static constexpr int peer_access_was_on = 704;
  static constexpr unsigned ipc_lazy_peer_access = 1;
  static constexpr int handle_type_fd = 1;
  /// Both vendors clamp a stream's priority to the range that the device has.
  static constexpr int greatest_priority = -64;
  static constexpr int least_priority = 64;
  /// Like null, these name a stream of whichever device is current.
  static constexpr std::uintptr_t legacy_stream = 1;
  static constexpr std::uintptr_t per_thread_stream = 2;

  struct IpcHandle {
    std::array<std::byte, 64> bytes;
  };
  /// The defaults give a device read and write access.
  struct AccessRule {
    int location_type = 1;
    int device = 0;
    int rights = 3;
  };

  detail::Binder& library;
  bool is_hip;

  detail::Symbol require(const char* cuda, const char* hip) {
    return library.require(is_hip ? hip : cuda);
  }
  detail::Symbol find(const std::string& name) {
    return library.find((is_hip ? "hip" : "cu") + name);
  }

  Call<int(void** stream, unsigned flags, int priority)> stream_create =
      require("cuStreamCreateWithPriority", "hipStreamCreateWithPriority");
  Call<int(void* stream)> stream_destroy = require("cuStreamDestroy_v2", "hipStreamDestroy");
  Call<int(void* stream)> stream_synchronize =
      require("cuStreamSynchronize", "hipStreamSynchronize");
  Call<int(void* stream, void* event, unsigned flags)> stream_wait_event =
      require("cuStreamWaitEvent", "hipStreamWaitEvent");
  Call<int(void* stream, int* status)> stream_is_capturing =
      require("cuStreamIsCapturing", "hipStreamIsCapturing");
  Call<int(void** event, unsigned flags)> event_create =
      require("cuEventCreate", "hipEventCreateWithFlags");
  Call<int(void* event)> event_destroy = require("cuEventDestroy_v2", "hipEventDestroy");
  Call<int(void* event, void* stream)> event_record = require("cuEventRecord", "hipEventRecord");
  Call<int(void* event)> event_query = require("cuEventQuery", "hipEventQuery");
  Call<int(void** module, const void* code)> module_load =
      require("cuModuleLoadData", "hipModuleLoadData");
  Call<int(void* module)> module_unload = require("cuModuleUnload", "hipModuleUnload");
  Call<int(void** function, void* module, const char* name)> module_function =
      require("cuModuleGetFunction", "hipModuleGetFunction");
  Call<int(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
           unsigned block_y, unsigned block_z, unsigned shared_bytes, void* stream,
           void** arguments, void** extra)>
      launch = require("cuLaunchKernel", "hipModuleLaunchKernel");
  Call<int(void** memory, std::size_t size)> allocate = require("cuMemAlloc_v2", "hipMalloc");
  Call<int(void* memory)> free = require("cuMemFree_v2", "hipFree");
  Call<int(void** memory, std::size_t size, unsigned flags)> host_allocate =
      require("cuMemHostAlloc", "hipHostMalloc");
  Call<int(void* memory)> host_free = require("cuMemFreeHost", "hipHostFree");
  Call<int(int* mode)> exchange_capture_mode =
      require("cuThreadExchangeStreamCaptureMode", "hipThreadExchangeStreamCaptureMode");
  Call<int(char* text, int length, int device)> pci_address =
      require("cuDeviceGetPCIBusId", "hipDeviceGetPCIBusId");
  Call<int(IpcHandle* handle, void* memory)> ipc_export =
      require("cuIpcGetMemHandle", "hipIpcGetMemHandle");
  Call<int(void** memory, IpcHandle handle, unsigned flags)> ipc_open =
      require("cuIpcOpenMemHandle_v2", "hipIpcOpenMemHandle");
  Call<int(void* memory)> ipc_close = require("cuIpcCloseMemHandle", "hipIpcCloseMemHandle");

  // Virtual memory, which older drivers lack.
  Call<int(void* part)> release_part = find("MemRelease");
  Call<int(void** part, void* fd, int type)> import_part = find("MemImportFromShareableHandle");
  Call<int(void** start, std::size_t size, std::size_t alignment, void* hint,
           unsigned long long flags)>
      reserve_addresses = find("MemAddressReserve");
  Call<int(void* start, std::size_t size)> free_addresses = find("MemAddressFree");
  Call<int(void* start, std::size_t size, std::size_t offset, void* part, unsigned long long flags)>
      map = find("MemMap");
  Call<int(void* start, std::size_t size)> unmap = find("MemUnmap");
  Call<int(void* start, std::size_t size, const AccessRule* rules, std::size_t count)> set_access =
      find("MemSetAccess");

  bool has_virtual_memory() const {
    return release_part && import_part && reserve_addresses && free_addresses && map && unmap &&
           set_access;
  }
};

/// Where HIP and CUDA differ. Safe from any thread.
class Vendor {
 public:
  Vendor(const detail::Symbols& symbols, bool is_hip, KernelCompiler& compiler)
      : library_(symbols), compiler_(compiler), calls_{library_, is_hip} {}
  virtual ~Vendor() = default;

  KernelCompiler& compiler() const { return compiler_; }
  const Calls& calls() const { return calls_; }
  /// Turns the result of `call` into a Status.
  Status check(int code, std::string_view call) const {
    if (code == 0) return {};
    return detail::fail(ErrorCode::device, "{}: {} failed with {} ({})", name(), call,
                        error_name(code), code);
  }

  Result<std::string> pci_address(int device) const {
    std::array<char, 32> text{};
    RAILIO_TRY(check(calls_.pci_address(text.data(), text.size() - 1, device),
                     "asking for a PCI address"));
    return text.data();
  }

  /// Returns `code`, and keeps it from the application's next hipGetLastError().
  virtual int clear_error(int code) const { return code; }
  Status check_and_clear(int code, std::string_view call) const {
    return check(clear_error(code), call);
  }

  std::string_view name() const { return calls_.is_hip ? "hip" : "cuda"; }
  virtual GpuTraits traits() const = 0;
  virtual Result<int> device_count() = 0;

  struct Allocation {
    int device = 0;
    /// Its start and just past it, or 0 if they are not known. Each part of virtual memory is one.
    std::uintptr_t start = 0;
    std::uintptr_t end = 0;
  };
  /// The device memory that holds this byte, if any does.
  virtual std::optional<Allocation> allocation_at(std::uintptr_t address) = 0;
  /// The device that a stream runs on, if that is known. `stream` is not a default stream.
  virtual std::optional<int> device_of(void* stream) = 0;
  struct CurrentDevice {
    int device = 0;
    /// False if `device` may be only the default, while the process uses other devices too.
    bool is_certain = true;
  };
  /// The calling thread's device, if the application may have chosen one.
  virtual std::optional<CurrentDevice> current_device() = 0;
  /// Whether querying an event can spoil a graph capture on the stream that recorded it.
  virtual bool queries_disturb_captures() { return false; }
  /// Whether the result of querying an event means "not yet".
  virtual bool is_pending(int code) const { return code == Calls::not_ready; }

  /// Makes the device current on this thread, and gives what leave() needs to undo that.
  virtual Result<int> enter(int device) = 0;
  virtual void leave(int previous) = 0;

  // With the device entered.
  /// CUDA lets a synchronous copy return early, counting on stream order that a NIC knows nothing
  /// of.
  virtual void make_copies_synchronous(std::uintptr_t /*address*/) {}
  virtual int allocate_uncached(void** memory, std::size_t size) = 0;
  virtual int copy_async(void* to, const void* from, std::size_t size, void* stream) = 0;
  /// The end of the pinned host memory that the device may write at this address, or 0.
  virtual std::uintptr_t pinned_until(std::uintptr_t address) = 0;
  virtual int enable_peer_access(int peer) = 0;
  /// Whether the enabled peer access covers this allocation.
  virtual bool is_accessible(std::uintptr_t /*address*/) { return true; }
  // These three take the start of an allocation.
  /// Tells apart allocations that have had the same address. 0 if that is not known.
  virtual std::uint64_t id_of(void* start) = 0;
  virtual bool is_virtual(void* start) = 0;
  /// Sets the share's descriptor, or its handle.
  virtual Status export_part(void* start, GpuShare& share) = 0;
  virtual int import_part(void** part, const GpuShare& share) = 0;
  /// What to add to the error of opening an IPC handle.
  virtual std::string_view ipc_hint(int /*code*/) const { return {}; }
  /// As its compiler names the device: "sm_90", or "gfx942:sramecc+:xnack-".
  virtual Result<std::string> target_of(int device) = 0;
  /// The range is whole pages.
  virtual Result<DmaBuf> export_dmabuf(std::uintptr_t address, std::size_t size) = 0;
  virtual Result<std::uint64_t> host_memory_used(int device) = 0;
  virtual Result<GpuFlush> flush_needed(int device) = 0;
  virtual Status flush_writes() = 0;

 protected:
  virtual std::string_view error_name(int code) const = 0;

  detail::Binder library_;

 private:
  KernelCompiler& compiler_;
  const Calls calls_;
};

/// A file of the system, if it can be read. Tests put a stand-in here.
using ReadFile = std::function<std::optional<std::string>(const std::string& path)>;

/// `compiler` outlives the result.
Result<std::shared_ptr<Vendor>> make_cuda(const detail::Symbols& driver, KernelCompiler& compiler);
Result<std::shared_ptr<Vendor>> make_hip(const detail::Symbols& runtime, KernelCompiler& compiler,
                                         ReadFile read_file);

/// For its lifetime, a device is current on this thread, and our calls cannot disturb a graph
/// capture on another.
class [[nodiscard]] DeviceScope {
 public:
  DeviceScope(Vendor& vendor, int device) : vendor_(vendor), previous_(vendor.enter(device)) {
    if (previous_) vendor_.calls().exchange_capture_mode(&capture_mode_);
  }
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope() {
    if (!previous_) return;
    vendor_.calls().exchange_capture_mode(&capture_mode_);
    vendor_.leave(*previous_);
  }

  const Result<int>& entered() const { return previous_; }

 private:
  Vendor& vendor_;
  Result<int> previous_;
  int capture_mode_ = Calls::capture_mode_relaxed;
};

}  // namespace railio::gpu
