#pragma once

#include <memory>
#include <vector>

#include "backends/gpu/vendor.h"

namespace railio::gpu {

/// A stream, an event, a module or memory. It keeps its vendor alive, and frees itself.
using Object = std::shared_ptr<void>;

struct ObjectDeleter {
  std::shared_ptr<Vendor> vendor;
  int device = 0;
  /// Null leaves the object to the driver.
  int (*destroy)(void*) = nullptr;

  void operator()(void* object) const {
    if (destroy == nullptr) return;
    if (const DeviceScope scope(*vendor, device); scope.entered()) destroy(object);
  }
};

/// Makes objects on one device, which the caller has entered.
class DeviceObjects {
 public:
  DeviceObjects(std::shared_ptr<Vendor> vendor, int device)
      : vendor_(std::move(vendor)), device_(device) {}

  int number() const { return device_; }
  Vendor& vendor() const { return *vendor_; }
  const Calls& calls() const { return vendor_->calls(); }
  DeviceScope enter() const { return {*vendor_, device_}; }

  /// The stream does not wait for the default stream.
  Result<Object> stream(int priority) const {
    return make("creating a stream", calls().stream_destroy, calls().stream_create,
                Calls::stream_non_blocking, priority);
  }
  Result<Object> event() const {
    return make("creating an event", calls().event_destroy, calls().event_create,
                Calls::event_without_timing);
  }
  /// From an embedded image if the driver takes one, and otherwise compiled now.
  Result<Object> module(const KernelCode& code) const {
    const auto load = [this](const void* image) {
      return make("loading the copy kernel", calls().module_unload, calls().module_load, image);
    };
    RAILIO_TRY_GET(target, vendor_->target_of(device_));
    for (const KernelCode::Image& image : code.images) {
      if (!target.starts_with(image.target)) continue;
      // The image is copied to align it, and because HIP would open the file that it is mapped
      // from.
      if (auto loaded = load(std::string(image.code).data())) return loaded;
    }
    return vendor_->compiler().compile(code, target).and_then([&](const Bytes& compiled) {
      return load(compiled.data());
    });
  }
  /// The function lasts as long as the module.
  Result<void*> function(const Object& module, const char* name) const {
    void* found = nullptr;
    RAILIO_TRY(vendor_->check(calls().module_function(&found, module.get(), name),
                              "finding the copy kernel"));
    return found;
  }
  Result<Object> device_memory(std::size_t size) const {
    return make("allocating GPU memory", calls().free, calls().allocate, size);
  }
  Result<Object> uncached_memory(std::size_t size) const {
    return make("allocating GPU memory", calls().free,
                [&](void** memory) { return vendor_->allocate_uncached(memory, size); });
  }
  /// The device reaches it at the same address.
  Result<Object> pinned_memory(std::size_t size) const {
    return make("allocating pinned memory", calls().host_free, calls().host_allocate, size,
                Calls::host_portable_and_mapped);
  }

  /// Enters the device by itself.
  Result<bool> has_fired(const Object& event) const {
    const DeviceScope scope = enter();
    RAILIO_TRY(scope.entered());
    const int code = calls().event_query(event.get());
    if (vendor_->is_pending(code)) return false;
    RAILIO_TRY(vendor_->check(code, "waiting for GPU work"));
    return true;
  }

 private:
  template <class Create, class... Args>
  Result<Object> make(std::string_view what, int (*destroy)(void*), Create create,
                      Args... args) const {
    void* handle = nullptr;
    RAILIO_TRY(vendor_->check_and_clear(create(&handle, args...), what));
    return Object(handle, ObjectDeleter{vendor_, device_, destroy});
  }

  std::shared_ptr<Vendor> vendor_;
  int device_;
};

/// Copiers that share one stream and run the kernel in `module`. The caller has entered the device.
Result<std::vector<std::unique_ptr<GpuCopier>>> make_kernel_copiers(const DeviceObjects& device,
                                                                    Object module,
                                                                    GpuCopierSpec spec);

// GPU memory between processes. An ordinary allocation goes by an IPC handle. Virtual memory,
// which PyTorch's expandable segments are, has none, and goes by a descriptor or a fabric handle
// for each of its parts. The caller has entered the device.

Result<GpuShare> share_allocation(Vendor& vendor, const void* start);
std::unique_ptr<GpuMapping> make_mapping(const DeviceObjects& device, std::uint64_t bytes);

/// GpuRuntime::reach().
Status enable_access(const DeviceObjects& device, const void* address, std::size_t size);

}  // namespace railio::gpu
