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

/// The calls that HIP and CUDA's driver API have in the same form. Each returns 0 for success.
/// tests/gpu/declarations.cpp checks these types and numbers against the vendors' headers.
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
  /// It lets a device read and write.
  struct AccessRule {
    int location_type = 1;
    int device = 0;
    int rights = 3;
  };

  int (*stream_create)(void** stream, unsigned flags, int priority) = nullptr;
  int (*stream_destroy)(void* stream) = nullptr;
  int (*stream_synchronize)(void* stream) = nullptr;
  int (*stream_wait_event)(void* stream, void* event, unsigned flags) = nullptr;
  int (*stream_is_capturing)(void* stream, int* status) = nullptr;
  int (*event_create)(void** event, unsigned flags) = nullptr;
  int (*event_destroy)(void* event) = nullptr;
  int (*event_record)(void* event, void* stream) = nullptr;
  int (*event_query)(void* event) = nullptr;
  int (*module_load)(void** module, const void* code) = nullptr;
  int (*module_unload)(void* module) = nullptr;
  int (*module_function)(void** function, void* module, const char* name) = nullptr;
  int (*launch)(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                unsigned block_y, unsigned block_z, unsigned shared_bytes, void* stream,
                void** arguments, void** extra) = nullptr;
  int (*allocate)(void** memory, std::size_t size) = nullptr;
  int (*free)(void* memory) = nullptr;
  int (*host_allocate)(void** memory, std::size_t size, unsigned flags) = nullptr;
  int (*host_free)(void* memory) = nullptr;
  int (*exchange_capture_mode)(int* mode) = nullptr;
  int (*pci_address)(char* text, int length, int device) = nullptr;
  int (*ipc_export)(IpcHandle* handle, void* memory) = nullptr;
  int (*ipc_open)(void** memory, IpcHandle handle, unsigned flags) = nullptr;
  int (*ipc_close)(void* memory) = nullptr;

  // Virtual memory. The last is null unless all are there.
  int (*release_part)(void* part) = nullptr;
  int (*import_part)(void** part, void* fd, int type) = nullptr;
  int (*reserve_addresses)(void** start, std::size_t size, std::size_t alignment, void* wish,
                           unsigned long long flags) = nullptr;
  int (*free_addresses)(void* start, std::size_t size) = nullptr;
  int (*map)(void* start, std::size_t size, std::size_t offset, void* part,
             unsigned long long flags) = nullptr;
  int (*unmap)(void* start, std::size_t size) = nullptr;
  int (*set_access)(void* start, std::size_t size, const AccessRule* rules,
                    std::size_t count) = nullptr;
};

/// Where HIP and CUDA differ. Safe from any thread.
class Vendor {
 public:
  explicit Vendor(KernelCompiler& compiler) : compiler_(compiler) {}
  virtual ~Vendor() = default;

  KernelCompiler& compiler() const { return compiler_; }
  const Calls& calls() const { return calls_; }
  /// The result of `call`, as an error if it is one.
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

  /// For a call whose failure is only an answer, which the application's next check must not find.
  virtual int quietly(int code) const { return code; }

  virtual std::string_view name() const = 0;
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
  /// The device that a stream runs on, if that can be told. It is not a default stream.
  virtual std::optional<int> device_of(void* stream) = 0;
  struct Choice {
    int device = 0;
    /// False if the thread may have chosen none, and mean another that the process uses.
    bool is_certain = true;
  };
  /// The calling thread's device, if the application may have chosen one.
  virtual std::optional<Choice> chosen_device() = 0;
  /// Whether asking about an event can spoil a graph capture on the stream that recorded it.
  virtual bool queries_disturb_captures() { return false; }
  /// Whether the result of asking about an event means "not yet".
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
  /// After that: whether it covers this allocation of the peer.
  virtual bool is_accessible(std::uintptr_t /*address*/) { return true; }
  // These three take the start of an allocation.
  /// It tells apart those that have had one address. 0 if that is not known.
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
  Calls& unbound_calls() { return calls_; }
  /// These have the same names in both, after "cu" or "hip".
  void bind_virtual_memory(detail::Binder& bind, const std::string& prefix) {
    const bool whole = bind.optional(calls_.release_part, prefix + "MemRelease") &&
                       bind.optional(calls_.import_part, prefix + "MemImportFromShareableHandle") &&
                       bind.optional(calls_.reserve_addresses, prefix + "MemAddressReserve") &&
                       bind.optional(calls_.free_addresses, prefix + "MemAddressFree") &&
                       bind.optional(calls_.map, prefix + "MemMap") &&
                       bind.optional(calls_.unmap, prefix + "MemUnmap");
    if (whole) bind.optional(calls_.set_access, prefix + "MemSetAccess");
  }

 private:
  KernelCompiler& compiler_;
  Calls calls_;
};

/// A file of the system, if it can be read. Tests put a stand-in here.
using ReadFile = std::function<std::optional<std::string>(const std::string& path)>;

/// `compiler` outlives the result.
Result<std::shared_ptr<Vendor>> make_cuda(const detail::Symbols& driver, KernelCompiler& compiler);
Result<std::shared_ptr<Vendor>> make_hip(const detail::Symbols& runtime, KernelCompiler& compiler,
                                         ReadFile read_file);

/// While it stands, a device is current on this thread, and our calls cannot disturb a graph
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
