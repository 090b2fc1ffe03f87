#include <unistd.h>

#include <map>

#include "backends/gpu/capture.h"
#include "backends/gpu/device_objects.h"
#include "backends/gpu/runtimes.h"
#include "engine/base/checked.h"
#include "engine/base/mutex.h"

namespace railio::gpu {
namespace {

class Runtime final : public GpuRuntime {
 public:
  explicit Runtime(std::shared_ptr<Vendor> vendor)
      : vendor_(std::move(vendor)), capturer_(vendor_) {}

  std::string_view name() const override { return vendor_->name(); }
  GpuTraits traits() const override { return vendor_->traits(); }
  Result<int> device_count() override { return vendor_->device_count(); }
  Result<std::string> pci_address(int device) override { return vendor_->pci_address(device); }

  Result<std::optional<int>> locate(const void* address, std::size_t size) override {
    const auto begin = reinterpret_cast<std::uintptr_t>(address);
    auto allocation = vendor_->allocation_at(begin);
    if (!allocation) return std::nullopt;
    const int device = allocation->device;
    // Virtual memory may put several allocations under the range, and reserve more than it maps.
    for (std::uintptr_t at = begin, last = begin + size - 1; at < last;) {
      at = allocation->end > at ? std::min(allocation->end, last) : last;
      allocation = vendor_->allocation_at(at);
      if (!allocation || allocation->device != device) {
        return detail::fail(ErrorCode::invalid_argument,
                            "the range starts in the memory of GPU {}, but byte {} is outside it",
                            device, at - begin);
      }
    }
    return on_device(device, [&](auto&) -> Result<std::optional<int>> {
      vendor_->make_copies_synchronous(begin);
      return device;
    });
  }

  Result<std::shared_ptr<void>> allocate(int device, std::size_t size) override {
    return on_device(device, [&](auto& objects) { return objects.device_memory(size); });
  }

  Result<std::shared_ptr<void>> allocate_uncached(int device, std::size_t size) override {
    return on_device(device, [&](auto& objects) { return objects.uncached_memory(size); });
  }

  Result<std::shared_ptr<void>> allocate_pinned(int device, std::size_t size) override {
    return on_device(device, [&](auto& objects) { return objects.pinned_memory(size); });
  }

  Status copy(int device, void* to, const void* from, std::size_t size) override {
    return on_device(device, [&](const DeviceObjects& objects) -> Status {
      RAILIO_TRY_GET(stream, stream_for(objects));
      RAILIO_TRY(vendor_->check(vendor_->copy_async(to, from, size, stream.get()), "a copy"));
      return vendor_->check(objects.calls().stream_synchronize(stream.get()), "a copy");
    });
  }

  Result<std::vector<std::unique_ptr<GpuCopier>>> make_copiers(int device,
                                                               GpuCopierSpec spec) override {
    return on_device(device, [&](const DeviceObjects& objects) {
      return module_for(objects).and_then(
          [&](Object module) { return make_kernel_copiers(objects, std::move(module), spec); });
    });
  }

  Result<std::unique_ptr<GpuEvent>> capture(After after, std::span<const int> near) override {
    return capturer_.capture(after, near);
  }

  Status reach(int device, const void* address, std::size_t size) override {
    return on_device(device, [&](auto& objects) { return enable_access(objects, address, size); });
  }

  Result<ByteView> allocations_under(const void* address, std::size_t size) override {
    const auto begin = reinterpret_cast<std::uintptr_t>(address);
    const auto first = vendor_->allocation_at(begin);
    const auto last = vendor_->allocation_at(begin + size - 1);
    if (!first || !last || first->start == 0 || first->start > begin || last->end < begin + size) {
      return detail::fail(ErrorCode::unsupported, "{} does not say where its allocations lie",
                          name());
    }
    return ByteView(static_cast<const std::byte*>(address) - (begin - first->start),
                    last->end - first->start);
  }

  Result<GpuShare> share(int device, const void* start) override {
    return on_device(device, [&](auto&) { return share_allocation(*vendor_, start); });
  }

  Result<std::unique_ptr<GpuMapping>> start_mapping(int device, std::uint64_t bytes) override {
    return make_mapping(DeviceObjects(vendor_, device), bytes);
  }

  Result<DmaBuf> export_dmabuf(int device, const void* address, std::size_t size) override {
    const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
    const auto first = reinterpret_cast<std::uintptr_t>(address);
    const std::size_t lead = first % page;
    return on_device(device, [&](auto&) {
      auto exported =
          vendor_->export_dmabuf(first - lead, detail::divide_up(lead + size, page) * page);
      return exported.map([&](const DmaBuf& pages) {
        return DmaBuf{pages.fd, pages.offset + lead, std::min(pages.size - lead, size)};
      });
    });
  }

  Result<std::uint64_t> host_memory_used(int device) override {
    return vendor_->host_memory_used(device);
  }

  Result<GpuFlush> flush_needed(int device) override {
    return on_device(device, [&](auto&) { return vendor_->flush_needed(device); });
  }

  Status flush_writes(int device) override {
    return on_device(device, [&](auto&) { return vendor_->flush_writes(); });
  }

 private:
  template <class Work>
  std::invoke_result_t<Work, const DeviceObjects&> on_device(int device, Work work) {
    const DeviceObjects objects(vendor_, device);
    const DeviceScope scope = objects.enter();
    RAILIO_TRY(scope.entered());
    return work(objects);
  }

  Result<Object> module_for(const DeviceObjects& objects) {
    const detail::MutexLock lock(mutex_);
    std::weak_ptr<void>& known = modules_[objects.number()];
    if (Object module = known.lock()) return module;
    return objects.module(copy_kernel_code()).map([&](Object module) {
      known = module;
      return module;
    });
  }

  /// The default stream would wait for the application's work, and spoil its graph captures.
  Result<Object> stream_for(const DeviceObjects& objects) {
    const detail::MutexLock lock(mutex_);
    Object& known = streams_[objects.number()];
    if (known) return known;
    return objects.stream(Calls::greatest_priority).map([&](const Object& made) {
      return known = made;
    });
  }

  std::shared_ptr<Vendor> vendor_;
  EventCapturer capturer_;
  detail::Mutex mutex_;
  /// By device.
  std::map<int, std::weak_ptr<void>> modules_ RAILIO_GUARDED_BY(mutex_);
  std::map<int, Object> streams_ RAILIO_GUARDED_BY(mutex_);
};

}  // namespace

std::shared_ptr<GpuRuntime> make_runtime(std::shared_ptr<Vendor> vendor) {
  return std::make_shared<Runtime>(std::move(vendor));
}

}  // namespace railio::gpu
